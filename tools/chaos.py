"""Kills a two-node job's workers, second node and driver at random moments, and compares the weights that it ends with.

    tools/lab.sh FOLDER python tools/chaos.py FOLDER --kills 20

The data are synthetic. Every run must finish, by itself or by the same command again, bit for bit as if undisturbed.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import typer
import yaml

from ctrdist.data.synthetic import write_criteo_log

LAUNCH = Path(__file__).parent.parent / "launch" / "ssh.sh"
PATIENCE_SECONDS = 600


def write_job(folder: Path, epochs: int) -> Path:
    write_criteo_log(folder / "log.tsv", 20_000, max_ids=5000)
    data = {"preset": "criteo", "root": str(folder), "train": "log.tsv", "min_count": 1}
    config = {
        "data": data | {"cache": str(folder / "private" / "cache")},
        "model": {"name": "deepfm", "hidden": [64, 32], "batch_norm": True, "dropout": 0.1},
        "train": {"epochs": epochs, "batch_size": 512, "patience": None, "validations_per_epoch": 2},
        "tables": {"dense_below": 0},
        "checkpoint": {"every_steps": 5},
        "cluster": {"workers": 2, "restarts": 1000},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(config))
    return folder / "job.yaml"


class Job:
    def __init__(self, config: Path, output: Path) -> None:
        self.output, self.starts = output, 0
        self._command = [LAUNCH, "--ip", "10.77.0.1", "--host", "10.77.0.2", "--cpus", "1", config, f"output={output}"]
        self.start()

    def start(self) -> None:
        self.starts += 1
        environment = os.environ | {"CTRDIST": str(Path(sys.executable).with_name("ctrdist"))}
        with self.output.with_suffix(".log").open("a") as log:
            self.launcher = subprocess.Popen(list(map(str, self._command)), stdout=log, stderr=log, env=environment)

    def checkpoints(self) -> dict[Path, bool]:
        """Whether each is complete."""
        return {path: (path / "manifest.json").exists() for path in self.output.glob("checkpoints/step-*")}

    def wait_for_progress(self) -> bool:
        """Until there is a new checkpoint, or False if the run ends first."""
        before, deadline = max(self.checkpoints(), default=self.output), time.monotonic() + PATIENCE_SECONDS
        while self.launcher.poll() is None and time.monotonic() < deadline:
            if any(complete and path > before for path, complete in self.checkpoints().items()):
                return True
            time.sleep(0.05)
        return False

    def weights(self) -> dict[str, str]:
        if self.launcher.wait(PATIENCE_SECONDS):
            sys.exit(f"the run failed; see {self.output.with_suffix('.log')}")
        return dict(json.loads((self.output / "model" / "manifest.json").read_text())["sha256"])


def processes_of(victim: str) -> list[psutil.Process]:
    """This runs in a namespace of processes of its own, so all of them are the job's."""
    on_second = subprocess.run(["ip", "netns", "pids", "second"], capture_output=True, text=True, check=True).stdout
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            line = " ".join(process.cmdline())
            chosen = {
                "worker": line.startswith("ray::RayTrainWorker"),
                "node": str(process.pid) in on_second.split() and "[listener]" not in line,
                "driver": "ctrdist.cluster.driver train" in line or line.partition("ctrdist ")[2].startswith("train"),
            }
            found += [process] * chosen[victim]
    return found if victim == "node" else random.sample(found, min(len(found), 1))


def disturb(job: Job, victim: str) -> str:
    """Kills after a random delay or, half of the time, once a save has begun. Returns when it was."""
    doomed = processes_of(victim)
    time.sleep(random.uniform(0, 1))
    deadline = time.monotonic() + 5 * random.getrandbits(1)
    while time.monotonic() < deadline and all(job.checkpoints().values()):
        time.sleep(0.001)
    saving = not all(job.checkpoints().values())
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
    if victim == "node":  # a job of a fixed size would wait for another node until cluster.timeout
        time.sleep(3)
        job.launcher.send_signal(signal.SIGTERM)
    if victim != "worker":
        job.launcher.wait(PATIENCE_SECONDS)
        job.start()
    return "during a save" if saving else "between saves"


def main(folder: Path, kills: int = 20, epochs: int = 10, seed: int = 0) -> None:
    if not any(word.endswith("lab.sh") for word in psutil.Process(1).cmdline()):
        sys.exit("run this inside tools/lab.sh, where it can kill nothing else")
    random.seed(seed)
    config, tally = write_job(folder, epochs), Counter[str]()
    reference = Job(config, folder / "private" / "undisturbed")
    expected = reference.weights(), json.loads((reference.output / "metrics.json").read_text())["test"]
    last_validation = json.loads((reference.output / "curves.jsonl").read_text().splitlines()[-1])["valid"]
    for number in range(kills):
        # In turn, a folder that both nodes see, and one that only the first does.
        job = Job(config, folder / ("private" if number % 2 else "") / f"run-{number}")
        while tally.total() < kills and job.wait_for_progress():
            victim = ("worker", "node", "driver")[tally.total() % 3]
            tally[f"{victim}, {disturb(job, victim)}"] += 1
        same = (job.weights(), json.loads((job.output / "metrics.json").read_text())["test"]) == expected
        same &= json.loads((job.output / "curves.jsonl").read_text().splitlines()[-1])["valid"] == last_validation
        print(
            f"{job.output.name}: started {job.starts} times; {'the same' if same else 'DIFFERENT'} weights", flush=True
        )
        if not same:
            sys.exit(1)
        if tally.total() >= kills:
            break
    print(*(f"{count} x {kill}" for kill, count in sorted(tally.items())), sep="\n")


if __name__ == "__main__":
    typer.run(main)
