"""Real Ray: a run stays on loopback and leaves nothing behind, however it ends."""

import ipaddress
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from isolation import ISOLATED, alive, private_folders, works
from support import needs_sharding

import ctrdist
from ctrdist.artifacts.run import RunFolder
from ctrdist.errors import StoppedError

pytestmark = needs_sharding

ENDLESS = ["train.epochs=1000000", "train.patience=null", "train.compile=false"]  # so long a run would compile
TRACE = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,listen,connect,sendto,sendmsg,sendmmsg", "-s", "0", "-yy"]


@pytest.fixture
def command(job, tmp_path):
    job["cluster"]["workers"], job["tables"] = 2, {"dense_below": 0}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    return [sys.executable, "-m", "ctrdist", "train", str(tmp_path / "job.yaml")]


@contextmanager
def training(command):
    """Starts a run that would go on for hours, and yields it and its processes once the workers are stepping."""
    endless = [*ISOLATED, *command, *ENDLESS]
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        family = []
        try:
            assert any("on 2 cpu workers" in line and "sharded by TorchRec" in line for line in run.stderr)
            assert any("valid auc" in line for line in run.stderr)
            family = psutil.Process(run.pid).children(recursive=True)
            yield run, family
        finally:
            for process in [run, *family]:
                with suppress(psutil.Error):
                    process.kill()


def test_two_workers_match_one_stay_on_loopback_and_leave_nothing_after_ctrl_c(command, job, tmp_path):
    traced = works("strace", "-o", os.devnull, "true")
    with training([*TRACE, "-o", tmp_path / "trace"] * traced + command) as (run, family):
        (private,) = private_folders(family)
        assert len(family) > 5 and Path(private).exists()
        os.killpg(run.pid, signal.SIGINT)  # with -o, strace ignores it, and ends as its command does
        said = run.communicate(timeout=30)[1]
        assert "saved a checkpoint" in said and "Traceback" not in said
        assert (run.returncode, alive(family), Path(private).exists()) == (130, [], False)

    first = RunFolder(Path(job["output"])).curves()[0]
    with pytest.raises(StoppedError):
        ctrdist.train(
            job, [*ENDLESS, "cluster.workers=1", f"output={tmp_path}/alone", f"checkpoint.stop_at_step={first['step']}"]
        )
    assert first["valid"] == pytest.approx(RunFolder(tmp_path / "alone").curves()[0]["valid"], abs=1e-3)

    if not traced:
        pytest.skip("the rest passed, but without strace the addresses cannot be checked")
    calls = (tmp_path / "trace").read_text().splitlines()
    reached = [
        address
        for call in calls
        if " bind(" not in call
        for address in re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', call)
    ]
    listening = [
        m[1] for call in calls if (m := re.search(r"listen\(\d+<TCP(?:v6)?:\[\[?([^\]]+?)\]?(?::\d+)?\]>", call))
    ]
    assert len(reached) > 10
    assert len(listening) > 5
    assert {address for address in reached + listening if not is_loopback(address)} == set()


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def test_a_command_under_uv_run_uploads_nothing_and_leaves_nothing_when_killed(command, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "run").write_text('"$@"; exit')
    as_uv = ["bash", "-c", 'cd "$0" && exec -a uv bash run "$@"', project]  # Ray goes by its ancestors' arguments
    with training([*as_uv, *command]) as (run, family):
        (private,) = private_folders(family)
        assert list(Path(private).glob("*/runtime_resources/working_dir_files/*")) == []
        psutil.Process(run.pid).children()[0].kill()
        assert alive(psutil.wait_procs(family, 30)[1]) == []
        assert not Path(private).exists()


def test_a_dead_worker_is_started_again_until_the_limit(command):
    def kill_a_worker():
        family = psutil.Process(run.pid).children(recursive=True)
        next(process for process in family if "RayTrainWorker" in " ".join(process.cmdline())).kill()
        return family

    with training([*command, "cluster.restarts=1", "checkpoint.every_steps=1"]) as (run, _):
        kill_a_worker()
        assert any("Going on from step" in line for line in run.stderr)
        family = kill_a_worker()
        last_line = run.communicate(timeout=60)[1].splitlines()[-1]
        assert run.returncode == 2
        assert re.match(r"error: a worker failed: .*ray\.log", last_line)
        assert alive(family) == []


def test_a_stuck_worker_is_named(command):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    settings = ["model=example_towers:Hangs", "cluster.timeout=30", "tables.dense_below=1000000"]
    result = subprocess.run(
        [*ISOLATED, *command, *settings], env=environment, capture_output=True, text=True, timeout=240
    )
    assert re.search(r"error: worker 1 on .* has been stuck for 30 s", result.stderr), result.stderr
