"""A fork must be to Ray what a new Python would be, only sooner."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from isolation import alive

from ctrdist.cluster.forking import Preload, start_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are forked only on Linux")

SCRIPT = """
import json, os, subprocess, sys, time
facts = {"ahead": "numpy.random" in sys.modules, "pid": os.getpid(), "group": os.getpgid(0), "arguments": sys.argv[2:]}
import numpy
facts |= {"mark": os.environ.get("MARK"), "drawn": numpy.random.rand(), "status": subprocess.call(["false"])}
with open(sys.argv[1], "w") as out:
    json.dump(facts, out)
time.sleep(60)
"""


@pytest.fixture
def server(tmp_path_factory):
    before = set(psutil.Process().children())
    python = start_server(tmp_path_factory.mktemp("s"), Preload(["no_such_module", "numpy.random"], 1))
    (process,) = set(psutil.Process().children()) - before
    yield shlex.split(python), process
    if alive([process]):
        process.kill()


@contextmanager
def running(python, folder, mark):
    script, answer = folder / "script.py", folder / mark
    script.write_text(SCRIPT)
    os.mkfifo(answer)
    with subprocess.Popen([*python, script, answer, "a b", "é"], env=os.environ | {"MARK": mark}) as stand_in:
        try:
            yield stand_in, json.loads(answer.read_text())
        finally:
            stand_in.kill()


def test_each_fork_has_the_imports_and_all_else_of_its_own(server, tmp_path):
    with running(server[0], tmp_path, "one") as (_, one), running(server[0], tmp_path, "two") as (_, two):
        assert one["drawn"] != two["drawn"]
        for mark, facts in (("one", one), ("two", two)):
            expected = {"ahead": True, "mark": mark, "arguments": ["a b", "é"], "group": facts["pid"], "status": 1}
            assert facts.items() >= expected.items()


def test_a_fork_and_its_stand_in_end_together(server, tmp_path):
    with running(server[0], tmp_path, "one") as (stand_in, facts):
        psutil.Process(facts["pid"]).kill()
        assert stand_in.wait(10) == 0
    with running(server[0], tmp_path, "two") as (stand_in, facts):
        fork = psutil.Process(facts["pid"])
        stand_in.kill()
        assert alive(psutil.wait_procs([fork], 10)[1]) == []


def test_without_the_server_a_new_python_runs(server, tmp_path):
    server[1].kill()
    with running(server[0], tmp_path, "one") as (stand_in, facts):
        assert (facts["ahead"], facts["pid"], facts["mark"]) == (False, stand_in.pid, "one")


def test_what_is_imported_ahead_for_a_gpu_leaves_cuda_alone():
    pytest.importorskip("ray")
    refusing = "import torch; torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = exit"
    modules = ["cluster.fitting", "cluster.tuning", "cluster.predicting", "api.training", "experiments.sweeps.search"]
    code = "; ".join([refusing, *(f"import ctrdist.{module}" for module in modules), "print('untouched')"])
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "untouched\n"
