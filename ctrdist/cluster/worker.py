"""What Ray Train runs on each worker. After a failure it runs again, and goes on from the last checkpoint."""

import os
import re
import secrets
import socket
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from ctrdist.cluster.desk import through
from ctrdist.cluster.environment import restore_home
from ctrdist.cluster.messages import Failure, Message
from ctrdist.cluster.processes import spare_full_collections
from ctrdist.cluster.watch import BEAT_SECONDS, Beat
from ctrdist.config import Config
from ctrdist.errors import CtrdistError
from ctrdist.training.machines import Machine

_LOST_CONTACT = re.compile(r"(?i)gloo|nccl|cuda error|connection|socket|RayError|Dist\w*Error")


class _SharedDevicesBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs


class SharedDevices(BackendConfig):
    """Leaves the process group to `run_worker`. Ray's own TorchConfig would listen on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevicesBackend


@dataclass(frozen=True)
class WorkerJob:
    """Its paths are on the command's machine."""

    config: Config
    store: Path
    machines: list[Machine]
    private: Path
    desk: Any


class _Reporter:
    """Tells the desk, from a thread, that this worker lives and how far it has come."""

    def __init__(self, desk: Any, beat: Beat) -> None:
        self._desk, self._beat, self._calls = desk, beat, 0
        self.exchanges: Callable[[], int] = lambda: 0
        self.stop_asked = threading.Event()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def _keep_beating(self) -> None:
        with suppress(ray.exceptions.RayError):
            while True:
                # Exchanges come first, since they say who is waiting for whom.
                beat = replace(self._beat, work_done=(self.exchanges() << 32) + self._calls)
                if ray.get(self._desk.beat.remote(beat)):
                    self.stop_asked.set()
                time.sleep(BEAT_SECONDS)

    def tell(self, message: Message) -> None:
        self._calls += 1
        ray.get(self._desk.tell.remote(message))

    def home(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._calls += 1
        return through(self._desk, function, *arguments)


def run_worker(job: WorkerJob) -> None:
    restore_home()
    spare_full_collections()
    context, attempt = ray.train.get_context(), broadcast_from_rank_zero(secrets.token_hex(8))
    host = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
    reporter = _Reporter(job.desk, Beat(attempt, context.get_world_rank(), context.get_world_size(), host, 0))
    try:
        _train(job, attempt, reporter)
    except CtrdistError as error:
        reporter.tell(Failure(type(error).__name__, str(error)))
        raise
    except Exception as error:
        # Starting again helps only if another worker, or a device, was at fault.
        cause = f"{type(error).__name__}: {error}"
        if not (isinstance(error, ray.exceptions.RayError) or _LOST_CONTACT.search(cause)):
            traceback.print_exc()
            time.sleep(BEAT_SECONDS)  # for Ray to pass that on to the log
            reporter.tell(Failure(None, f"worker {context.get_world_rank()} failed: {cause.splitlines()[0]}"))
        raise


def _train(job: WorkerJob, attempt: str, reporter: _Reporter) -> None:
    cluster, context = job.config.cluster, ray.train.get_context()
    os.environ["OMP_NUM_THREADS"] = str(cluster.cpus_per_worker)
    # Imported here so that Ray's driver and controller, which also load this module, start without torch.
    import torch

    from ctrdist.artifacts.storage import here
    from ctrdist.data.preparation.copying import local_copy
    from ctrdist.training.link import Link
    from ctrdist.training.loop import run_training
    from ctrdist.workers import Workers

    rank, size, device = context.get_world_rank(), context.get_world_size(), torch.device("cpu")
    os.environ.update(LOCAL_RANK=str(context.get_local_rank()), LOCAL_WORLD_SIZE=str(context.get_local_world_size()))
    torch.set_num_threads(cluster.cpus_per_worker or 1)
    if cluster.device == "cuda":
        visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        device = torch.device("cuda", visible.index(str(ray.get_gpu_ids()[0])))
        torch.cuda.set_device(device)
    home = reporter.home if cluster.address else here
    store = local_copy(job.store, home, reporter.tell)
    meeting = (
        _meet_over_network(rank, size)
        if cluster.address
        else torch.distributed.FileStore(str(job.private / attempt), size)
    )
    with Workers.join(meeting, rank, size, device) as workers:
        group: Any = torch.distributed.group.WORLD
        reporter.exchanges = group._get_sequence_number_for_group
        link = Link(job.store, reporter.stop_asked.is_set, home, job.machines)
        run_training(job.config, store, workers, reporter.tell, link)
        reporter.exchanges = lambda: 0


def _meet_over_network(rank: int, size: int) -> Any:
    """A store that listens on the address that Ray uses, and no other. The exchanges take the same network."""
    from torch.distributed import TCPStore

    ip, patience = ray.util.get_node_ip_address(), timedelta(days=7)
    for name, addresses in psutil.net_if_addrs().items():
        if ip in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    listener = socket.create_server((ip, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    return TCPStore(host, port, size, rank == 0, patience, master_listen_fd=listener.detach() if listener else None)
