"""The process that starts Ray and runs Ray Train, on behalf of `embedded.train_on_workers`."""

import os
import shutil
import sys
import threading
import traceback
from functools import partial
from pathlib import Path
from typing import TextIO

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from ctrdist.cluster.embedded import JOB_FILE
from ctrdist.cluster.messages import Failure, Finished, encode
from ctrdist.cluster.processes import end_session
from ctrdist.cluster.worker import SharedDevices, WorkerJob, run_worker
from ctrdist.config import Config

# Rows and weights never pass through Ray's object store. Left alone, it would reserve a third of the memory.
_OBJECT_STORE_BYTES = 100 * 2**20


def _fit(config: Config, store_folder: Path, threads: int, private: Path, parent: TextIO) -> None:
    workers, on_gpu = config.cluster.workers, config.cluster.device == "cuda"
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=workers,
        num_gpus=None if on_gpu else 0,
        object_store_memory=_OBJECT_STORE_BYTES,
        _temp_dir=str(private),
    )
    messages = Queue(actor_options={"num_cpus": 0})
    job = WorkerJob(config, store_folder, private / "rendezvous", threads, messages)
    trainer = DataParallelTrainer(
        partial(run_worker, job),
        backend_config=SharedDevices(),
        scaling_config=ScalingConfig(num_workers=workers, use_gpu=on_gpu),
        run_config=RunConfig(name="train", storage_path=str(private)),
    )

    def fit() -> None:
        try:
            trainer.fit()
        except Exception as error:
            traceback.print_exc()
            messages.put(Failure(None, _cause(error)))
        else:
            messages.put(Finished())

    threading.Thread(target=fit, daemon=True).start()
    while True:
        parent.write(encode(messages.get()))
        parent.flush()


def _cause(error: Exception) -> str:
    failures = list(getattr(error, "worker_failures", {}).items())
    if failures:
        rank, failure = failures[0]
        return f"worker {rank}: {str(failure).strip().splitlines()[-1]}"
    return str(error).strip().splitlines()[-1]


def main() -> None:
    private, store_folder, threads = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    # Standard output is kept for messages; whatever Ray prints goes to the log.
    parent = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def leave(status: int) -> None:
        end_session(os.getpid())
        shutil.rmtree(private, ignore_errors=True)
        os._exit(status)

    def leave_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        leave(0)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        _fit(Config.model_validate_json((private / JOB_FILE).read_bytes()), store_folder, threads, private, parent)
    except BaseException:
        traceback.print_exc()
    finally:
        leave(1)


if __name__ == "__main__":
    main()
