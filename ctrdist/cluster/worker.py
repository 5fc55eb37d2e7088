"""What Ray Train runs on each worker."""

import os
from dataclasses import dataclass
from pathlib import Path

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.util.queue import Queue

from ctrdist.cluster.embedded import USER_HOME
from ctrdist.cluster.messages import Failure
from ctrdist.config import Config
from ctrdist.errors import CtrdistError


class _SharedDevicesBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs


class SharedDevices(BackendConfig):
    """Leaves the process group to `run_worker`. Ray's own TorchConfig would listen on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevicesBackend


@dataclass(frozen=True)
class WorkerJob:
    config: Config
    store_folder: Path
    rendezvous: Path
    threads: int
    messages: Queue


def run_worker(job: WorkerJob) -> None:
    os.environ["HOME"] = os.environ[USER_HOME]  # for the user's caches and credentials
    os.environ["OMP_NUM_THREADS"] = str(job.threads)
    # Imported here so that Ray's driver and controller, which also load this module, start without torch.
    import torch

    from ctrdist.training.loop import run_training
    from ctrdist.workers import Workers

    context, device = ray.train.get_context(), torch.device("cpu")
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ.update(LOCAL_RANK=str(context.get_local_rank()), LOCAL_WORLD_SIZE=str(context.get_local_world_size()))
    torch.set_num_threads(job.threads)
    if job.config.cluster.device == "cuda":
        # TorchRec places rank r's shard on GPU r of the visible ones, all of which this private Ray has given us.
        device = torch.device("cuda", context.get_local_rank())
        torch.cuda.set_device(device)
    try:
        with Workers.join(job.rendezvous, rank, size, device) as workers:
            run_training(job.config, job.store_folder, workers, job.messages.put)
    except CtrdistError as error:
        job.messages.put(Failure(type(error).__name__, str(error)))
        raise
