"""The machines that a job has, and what it takes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import psutil

from ctrdist.config import ClusterConfig
from ctrdist.errors import ClusterError, InstallError
from ctrdist.stack import installed_versions, sharding_advice

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Machine:
    name: str
    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0
    """Of its smallest GPU."""
    bfloat16: dict[str, bool] = field(default_factory=dict)
    compiler: dict[str, bool] = field(default_factory=dict)
    """Both by device."""
    version: str | None = None
    sharding_problem: str | None = None
    hardware: str = ""


def this_machine(*, look_for_gpus: bool = True) -> Machine:
    import torch  # not above, since preparing data on a cluster needs none

    from ctrdist.training.hardware import has_compiler, has_fast_bfloat16, processor_name

    gpus = torch.cuda.device_count() if look_for_gpus and torch.cuda.is_available() else 0
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    devices = ["cpu", *["cuda"] * bool(gpus)]
    return Machine(
        name="this machine",
        cpus=torch.get_num_threads(),
        memory=min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())]),
        gpus=gpus,
        gpu_memory=min((torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus)), default=0),
        bfloat16={device: has_fast_bfloat16(device) for device in devices},
        compiler={device: has_compiler(device) for device in devices},
        version=installed_versions("ctrdist").get("ctrdist"),
        sharding_problem=sharding_advice(on_gpu=bool(gpus)) if look_for_gpus else None,
        hardware=", ".join([processor_name(), *([f"{gpus} x {torch.cuda.get_device_name(0)}"] if gpus else [])]),
    )


def fit_to(cluster: ClusterConfig, machines: Sequence[Machine]) -> ClusterConfig:
    """Fills in the device and each worker's cores, or refuses a request that these machines can never meet."""
    gpus, fewest = sum(machine.gpus for machine in machines), cluster.min_workers or cluster.workers
    device = cluster.device or ("cuda" if gpus else "cpu")
    if device == "cuda" and gpus < fewest:
        finds = "the cluster has" if cluster.address else "torch finds"
        raise InstallError(
            f"each worker needs a GPU, and {finds} {gpus} for {fewest}; "
            f"set {f'cluster.workers={gpus} or ' if gpus else ''}cluster.device=cpu"
        )
    cluster = cluster.model_copy(update={"device": device})
    if not cluster.address:  # its own Ray lets workers share cores
        even = max(machines[0].cpus // cluster.workers, 1) if cluster.uses_ray else None
        return cluster.model_copy(update={"cpus_per_worker": cluster.cpus_per_worker or even})
    own = installed_versions("ctrdist").get("ctrdist")
    for machine in machines:
        if machine.version != own:
            raise ClusterError(f"{machine.name} has ctrdist {machine.version}, and this command has {own}")
        if machine.sharding_problem and cluster.workers > 1 and room(machine, cluster, 1):
            raise InstallError(f"on {machine.name}, {machine.sharding_problem}")

    def places(cpus: int) -> int:
        return sum(room(machine, cluster, cpus) for machine in machines)

    most = max((machine.cpus for machine in machines), default=1)
    cpus = cluster.cpus_per_worker or next((n for n in range(most, 0, -1) if places(n) >= cluster.workers), 1)
    if places(cpus) < fewest:
        raise ClusterError(
            f"the cluster has room for {places(cpus)} workers of {cpus} CPU{'s' * (cpus > 1)}, not {fewest}; "
            "lower cluster.workers or cluster.cpus_per_worker, set cluster.min_workers, or add nodes"
        )
    return cluster.model_copy(update={"cpus_per_worker": cpus})


def local_device(asked: Literal["cpu", "cuda"] | None) -> str:
    import torch

    gpus = int(asked != "cpu" and torch.cuda.is_available())
    return str(fit_to(ClusterConfig(device=asked), [Machine("this machine", 1, 0, gpus)]).device)


def room(machine: Machine, cluster: ClusterConfig, cpus: int | None = None) -> int:
    """How many of the job's workers the machine can get."""
    by_cpus = machine.cpus // (cpus or cluster.cpus_per_worker or 1) if cluster.address else cluster.workers
    return min(by_cpus, machine.gpus if cluster.device == "cuda" else by_cpus, cluster.workers)
