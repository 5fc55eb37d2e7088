"""How many trials the machines can run at once."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ctrdist.api.data import prepared
from ctrdist.api.planning import plan
from ctrdist.api.training import machines_for
from ctrdist.cluster.trials import Slots
from ctrdist.config import Config, load_config
from ctrdist.errors import ClusterError, ConfigError, InstallError
from ctrdist.progress import Progress
from ctrdist.stack import require_ray, require_sharding
from ctrdist.training.machines import Machine, fit_to, room, this_machine

_TRIAL_BYTES_ON_THE_HEAD = 10**9  # a watcher, and Ray Train's driver and controller


def find_machines(jobs: Sequence[Config]) -> list[Machine]:
    """Refuses a job whose workers these machines could never hold. It reads no data."""
    require_ray()
    if len({(job.cluster.address, job.cluster.device) for job in jobs}) > 1:
        raise ConfigError("all trials must have the same cluster.address and cluster.device")
    machines = machines_for(load_config(jobs[0], {"cluster.cpus_per_worker": None}))
    for cluster in {job.cluster for job in jobs}:
        on_gpu = fit_to(cluster, machines).device == "cuda"
        if cluster.address:
            continue
        if (cpus := cluster.workers * (cluster.cpus_per_worker or 1)) > (os.cpu_count() or 1):
            raise ClusterError(
                f"a trial needs {cpus} CPUs, and this machine has {os.cpu_count()}; lower cluster.workers or "
                "cluster.cpus_per_worker, or join a cluster with cluster.address"
            )
        if cluster.workers > 1:
            require_sharding(on_gpu=on_gpu)
    return machines


def prepare_each(jobs: Sequence[Config], progress: Progress) -> None:
    """Prepares each distinct data set once."""
    for job in {job.data.model_dump_json(): job for job in jobs}.values():
        prepared(job, progress)


def find_slots(
    jobs: Sequence[Config], machines: list[Machine], asked: int | None, trials: int | None, least_bytes: int = 0
) -> Slots:
    """Each slot suits the largest of `jobs`. Without a number asked for, there are as many as fit."""
    workers, first = max(job.cluster.workers for job in jobs), jobs[0].cluster
    cpus = max(job.cluster.cpus_per_worker or 1 for job in jobs)
    device = fit_to(first, machines).device
    if first.address:
        unbounded = first.model_copy(update={"workers": 10**6, "device": device})
        most = sum(room(machine, unbounded, cpus) for machine in machines) // workers
        fitting = min(most, this_machine(look_for_gpus=False).memory // _TRIAL_BYTES_ON_THE_HEAD)
    else:
        (machine,) = machines
        by_gpus = machine.gpus // workers if device == "cuda" else machine.memory
        each = max(least_bytes, *(host_bytes(job, must_fit=True) for job in jobs))
        most = min((os.cpu_count() or 1) // (workers * cpus), by_gpus)
        fitting = min(most, machine.cpus // (workers * cpus), machine.memory // each)
    if asked and asked > max(most, 1):
        raise ClusterError(f"concurrency is {asked}, and there is room for {most} at once; lower it, or set it to auto")
    slots = Slots(max(min(asked or fitting, trials or fitting), 1))
    if first.address:
        return slots
    if not any(job.cluster.cpus_per_worker for job in jobs):
        cpus = max(machine.cpus // (slots.count * workers), 1)
    return replace(slots, cpus=cpus * workers, gpus=workers * (device == "cuda"))


def host_bytes(job: Config, *, must_fit: bool = False) -> int:
    found = plan(job)
    if must_fit and found["problem"]:
        raise InstallError(found["problem"])
    return int(job.cluster.workers * found["memory"]["host"]["total"])
