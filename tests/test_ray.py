"""Real Ray: a run stays on loopback and leaves nothing behind, however it ends."""

import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from isolation import ISOLATED, alive, works
from support import needs_sharding

import ctrdist

pytestmark = needs_sharding


@pytest.fixture
def command(job, tmp_path):
    job["cluster"]["workers"], job["tables"] = 2, {"dense_below": 0}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    return [sys.executable, "-m", "ctrdist", "train", str(tmp_path / "job.yaml")]


@contextmanager
def training(command):
    """Starts a run that would go on for hours, and yields it and its processes once the workers are stepping."""
    endless = [*ISOLATED, *command, "train.epochs=1000000", "train.patience=null"]
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        family = []
        try:
            assert any("valid auc" in line for line in run.stderr)
            family = psutil.Process(run.pid).children(recursive=True)
            yield run, family
        finally:
            for process in [run, *family]:
                with suppress(psutil.Error):
                    process.kill()


@pytest.mark.skipif(not works("strace", "-o", os.devnull, "true"), reason="strace is not available")
def test_two_workers_match_one_and_never_leave_loopback(command, job, tmp_path):
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,listen,connect,sendto,sendmsg,sendmmsg",
        "-s",
        "0",
        "-yy",
    ]
    # strace waits for every descendant, so its ending also shows that none is left.
    result = subprocess.run(
        [*ISOLATED, *trace, "-o", tmp_path / "trace", *command, "--json"], capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    assert "on 2 cpu workers" in result.stderr
    assert "sharded by TorchRec" in result.stderr
    alone = ctrdist.train(job, {"cluster.workers": 1, "output": tmp_path / "alone"})
    assert json.loads(result.stdout)["valid"] == pytest.approx(alone.metrics["valid"], abs=1e-3)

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


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)], ids=["ctrl-c", "kill"])
def test_no_process_outlives_the_command(command, number, status):
    with training(command) as (run, family):
        (private,) = {process.environ()["HOME"] for process in family if "ctrdist.cluster.driver" in process.cmdline()}
        assert len(family) > 5
        os.killpg(run.pid, number)
        said = run.communicate(timeout=30)[1]
        assert "Traceback" not in said
        assert ("saved a checkpoint" in said) == (number == signal.SIGINT)
        assert run.returncode == status
        deadline = time.monotonic() + (20 if number == signal.SIGKILL else 0)
        while (alive(family) or Path(private).exists()) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert alive(family) == []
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
    settings = ["model=example_towers:Hangs", "cluster.timeout=30"]
    result = subprocess.run(
        [*ISOLATED, *command, *settings], env=environment, capture_output=True, text=True, timeout=240
    )
    assert re.search(r"error: worker 1 on .* has been stuck for 30 s", result.stderr), result.stderr
