"""Running Ray Train, on a private Ray or a cluster, and watching over its workers."""

import threading
import time
import traceback
from functools import partial
from pathlib import Path

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ctrdist import errors
from ctrdist.cluster import joining
from ctrdist.cluster.desk import Desk
from ctrdist.cluster.driver import Call
from ctrdist.cluster.messages import Failure, Finished
from ctrdist.cluster.watch import SILENT_SECONDS, Watch
from ctrdist.cluster.worker import SharedDevices, WorkerJob, run_worker
from ctrdist.config import Config
from ctrdist.progress import Note
from ctrdist.training.machines import Machine

_CALLS_AT_ONCE = 32


def fit(call: Call) -> None:
    config = Config.model_validate(call.request["config"])
    cluster, on_gpu = config.cluster, config.cluster.device == "cuda"
    joining.join_or_start(cluster.address, call, cluster.workers, on_gpu=on_gpu)
    desk = ray.remote(Desk).options(max_concurrency=_CALLS_AT_ONCE + cluster.workers, **joining.on_node()).remote()
    machines = [Machine(**each) for each in call.request["machines"]]
    job = WorkerJob(config, Path(call.request["store"]), machines, call.private, desk)
    elastic = cluster.min_workers not in (None, cluster.workers)
    trainer = DataParallelTrainer(
        partial(run_worker, job),
        backend_config=SharedDevices(),
        scaling_config=ScalingConfig(
            num_workers=(cluster.min_workers, cluster.workers) if elastic else cluster.workers,
            use_gpu=on_gpu,
            resources_per_worker={"CPU": cluster.cpus_per_worker if cluster.address else 1, "GPU": int(on_gpu)},
        ),
        run_config=RunConfig(
            name="train", storage_path=str(call.private), failure_config=FailureConfig(max_failures=cluster.restarts)
        ),
    )

    def run() -> None:
        try:
            trainer.fit()
        except Exception as error:
            traceback.print_exc()
            desk.tell.remote(Failure(None, f"a worker failed: {_cause(error)}"))
        else:
            desk.tell.remote(Finished())

    threading.Thread(target=run, daemon=True).start()
    _supervise(call, desk, config)


def _supervise(call: Call, desk: "ray.actor.ActorHandle", config: Config) -> None:
    watch, attempts = Watch(config.cluster.timeout, time.monotonic()), list[str]()
    while True:
        messages, beats = ray.get(desk.collect.remote(call.stop.is_set()))
        if beats and beats[0][0].attempt not in attempts:
            if attempts:
                call.tell(Note("A worker or a node was lost, or the cluster grew, so the workers have started again."))
            attempts.append(beats[0][0].attempt)
        for message in messages:
            if isinstance(message, Finished):
                return
            call.tell(message)
        if call.stop.is_set() and all(age > SILENT_SECONDS for _, age in beats):
            raise errors.StoppedError("Training stopped while no worker was running.")
        if verdict := watch.verdict(beats, time.monotonic()):
            raise errors.ClusterError(f"{verdict}. The same command goes on from the last checkpoint")
        time.sleep(0.1)


def _cause(error: Exception) -> str:
    for rank, failure in getattr(error, "worker_failures", {}).items():
        return f"worker {rank}: {str(failure).strip().splitlines()[-1]}"
    return str(error).strip().splitlines()[-1]
