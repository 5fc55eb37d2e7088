"""Two machines in network namespaces, started over real SSH; and what can be checked of clusters without any."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml
from support import REAL_DATA, REPOSITORY, needs_sharding, snapshot

import ctrdist
from ctrdist.cluster.watch import Beat, Watch
from ctrdist.config import ClusterConfig
from ctrdist.data.synthetic import write_criteo_log
from ctrdist.errors import ClusterError, InstallError
from ctrdist.training.machines import Machine, fit_to

LAUNCH, LAB = REPOSITORY / "launch", REPOSITORY / "tools" / "lab.sh"
ENVIRONMENT = os.environ | {"CTRDIST": str(Path(sys.executable).with_name("ctrdist"))}

# After the run, nothing of it may be alive; what has died, state Z, is listed until the system collects it.
# Then a new head must refuse a wrong token, and a request beyond it.
SCRIPT = """
"$LAUNCH/ssh.sh" --ip 10.77.0.1 --host root@10.77.0.2 --cpus 1 job.yaml --json > metrics.json || exit
ps -e -o stat=,args= | grep -v ^Z > left.txt
ssh $SSH_OPTIONS 10.77.0.2 ls "$PWD"/private/* > second.txt
export RAY_AUTH_TOKEN=the-right-token-of-this-test
"$CTRDIST" node --ip 10.77.0.1 --cpus 1 > node.txt 2>&1 &
until grep -q . node.txt; do sleep 0.2; done
RAY_AUTH_TOKEN=another-token-altogether "$CTRDIST" train job.yaml cluster.address=10.77.0.1:6379 2> refused.txt
"$CTRDIST" train job.yaml cluster.address=10.77.0.1:6379 output=other 2> impossible.txt
kill $!; wait
"""


@needs_sharding
@pytest.mark.skipif(
    os.geteuid() != 0 or not (Path("/usr/sbin/sshd").exists() and shutil.which("ip")),
    reason="it needs root, sshd and ip",
)
def test_two_nodes_that_share_neither_cache_nor_output_train_as_one_machine_does(tmp_path):
    """On Criteo's real rows if they are here, and else on synthetic ones."""
    if subprocess.run([LAB, tmp_path, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    if REAL_DATA.is_dir():
        lines = gzip.decompress((REAL_DATA / "criteo" / "train.txt.gz").read_bytes()).splitlines(keepends=True)
    else:
        write_criteo_log(tmp_path / "all.tsv", 12_000, max_ids=1000)
        lines = (tmp_path / "all.tsv").read_bytes().splitlines(keepends=True)
    for number, folder in enumerate(["", "", "private", "private"]):  # the second machine cannot read the last two
        (tmp_path / folder / f"part-{number}.tsv").write_bytes(b"".join(lines[3000 * number : 3000 * (number + 1)]))
    job = {
        "data": {
            "preset": "criteo",
            "root": str(tmp_path),
            "train": "**/part-*",
            "cache": str(tmp_path / "private/cache"),
        },
        "model": {"name": "deepfm", "hidden": [32]},
        "train": {"epochs": 1, "batch_size": 256, "precision": "float32", "validations_per_epoch": 2},
        "tables": {"dense_below": 0},
        "checkpoint": {"every_steps": 10},
        "cluster": {"workers": 2},
        "output": str(tmp_path / "private/run"),
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    environment = ENVIRONMENT | {"LAUNCH": str(LAUNCH)}
    result = subprocess.run(
        [LAB, tmp_path, "bash", "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == 0, result.stderr
    assert re.search("Tasks on the cluster parsed [234] of the 4 train files", result.stderr)
    assert "sharded by TorchRec" in result.stderr
    assert "slowest worker" in result.stderr
    assert not re.search("ray|ctrdist node", (tmp_path / "left.txt").read_text().replace(SCRIPT.replace("\n", " "), ""))
    assert re.search(r"^v\d+-\w+\.copy$", (tmp_path / "second.txt").read_text(), re.MULTILINE)
    assert "did not accept this client's token" in (tmp_path / "refused.txt").read_text()
    assert "room for 1 workers of 1 CPU, not 2" in (tmp_path / "impossible.txt").read_text()

    alone = ctrdist.train(job, {"cluster.workers": 1, "output": tmp_path / "alone", "data.cache": tmp_path / "cache"})
    (spread,), (local,) = (
        [path for path in (tmp_path / cache).glob("v*-*") if path.is_dir()] for cache in ("private/cache", "cache")
    )
    assert snapshot(spread) == snapshot(local)
    for split in ("valid", "test"):
        assert json.loads((tmp_path / "metrics.json").read_text())[split] == pytest.approx(
            alone.metrics[split], abs=2e-3
        )
    parts = tmp_path / "part-0.tsv"
    assert ctrdist.load(job["output"]).predict(parts) == pytest.approx(alone.predict(parts), abs=2e-3)


def dry_run(*command):
    return subprocess.run(
        command, env=ENVIRONMENT | {"CTRDIST": "/a b/ctrdist"}, capture_output=True, text=True, check=True
    ).stdout


def test_dry_runs_show_explicit_addresses_and_keep_words_whole():
    def words(line):
        return subprocess.run(
            ["bash", "-c", f"printf '%s\\n' {line}"], capture_output=True, text=True
        ).stdout.splitlines()

    setting = "model.hidden=[1, 2]; echo $HOME"
    shown = dry_run(LAUNCH / "ssh.sh", "--dry-run", "--ip", "10.0.0.1", "--host", "me@b=10.0.0.2", "job.yaml", setting)
    _, remote, training = map(words, shown.splitlines())
    assert remote[-2] == "me@b"
    assert words(remote[-1]) == ["/a b/ctrdist", "node", "--stdin", "--ip", "10.0.0.2", "--join", "10.0.0.1:6379"]
    assert training == ["/a b/ctrdist", "train", "job.yaml", setting, "cluster.address=10.0.0.1:6379"]

    submit = words(dry_run(LAUNCH / "slurm.sh", "--dry-run", "--nodes=4", "job.yaml", setting))
    assert (submit[0], submit[-3], words(submit[-1])[-2:]) == ("sbatch", "--nodes=4", ["job.yaml", setting])

    options = ["--dry-run", "--image=i", "--claim=c", "--nodes=4", "/shared/job.yaml", setting]
    spec = json.loads(dry_run(sys.executable, LAUNCH / "kuberay" / "submit.py", *options))["spec"]
    assert {"cluster.workers=32", setting} < set(words(spec["entrypoint"]))
    assert spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}


def test_an_address_where_nothing_listens_fails_at_once(job):
    with pytest.raises((ClusterError, InstallError), match=r"no cluster answers at 127.0.0.1:1|needs Ray"):
        ctrdist.train(job, {"cluster.address": "127.0.0.1:1"})


def test_workers_take_the_cores_that_the_nodes_can_give_them():
    def fitted(nodes, **settings):
        version = ctrdist.api.training.installed_versions("ctrdist")["ctrdist"]
        machines = [Machine("a node", cpus, 10**9, gpus, version=version) for cpus, gpus in nodes]
        cluster = fit_to(ClusterConfig(address="auto", **settings), machines)
        return cluster.device, cluster.cpus_per_worker

    assert fitted([(8, 0), (8, 0)], workers=2) == ("cpu", 8)
    assert fitted([(8, 0), (3, 0)], workers=3) == ("cpu", 3)
    assert fitted([(64, 0), (32, 8), (32, 8)], workers=16) == ("cuda", 4)
    assert fitted([(2, 0)], workers=8, min_workers=2) == ("cpu", 1)
    with pytest.raises(InstallError, match="the cluster has 8 for 9"):
        fitted([(32, 8)], workers=9)


@pytest.mark.parametrize(
    ("beats", "verdict"),
    [
        ([(0, 8, 0), (1, 7, 0), (2, 8, 0)], "worker 1 on h1 has been stuck for 60 s"),
        ([(0, 7, 0), (1, 8, 0), (2, 8, 59)], "worker 2 on h2 has not answered"),
        ([(0, 0, 0), (2, 0, 0)], "worker 1 has not started"),
        ([(0, 8, 59), (1, 8, 59), (2, 8, 59)], "no workers have been running"),
        ([], "no workers have been running"),
    ],
)
def test_the_worker_that_holds_the_others_up_is_named(beats, verdict):
    watch, heard = Watch(60, 0), [(Beat("first", rank, 3, f"h{rank}", done), age) for rank, done, age in beats]
    assert [watch.verdict(heard, now) for now in (0, 59)] == [None, None]
    assert verdict in watch.verdict(heard, 61)
    assert watch.verdict([(Beat("second", 0, 3, "h0", 0), 0)], 62) is None


def test_the_check_passes_and_would_notice_a_resume_that_lost_state():
    assert ctrdist.check_cluster({"cluster.workers": 1})["passed"]
    with mock.patch("ctrdist.embeddings.tables.Tables.load_sparse_state"):
        report = ctrdist.check_cluster({"cluster.workers": 1})
    assert (report["passed"], report["largest_differences"]["parity"]) == (False, 0)
