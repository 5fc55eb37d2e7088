"""Starting Ray or joining a running cluster, and finding out what its nodes are."""

import os
import re
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import ray

from ctrdist.cluster.driver import Call
from ctrdist.errors import ClusterError

_ROUTE_TO_A_NODE = "ray.io/node-id"
# Rows and weights never pass through a private Ray's object store. Left alone, it would reserve a third of the memory.
_OBJECT_STORE_BYTES = 100 * 2**20


def join_or_start(address: str | None, call: Call, cpus: int, *, on_gpu: bool) -> None:
    if address:
        join(address)
        return
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=cpus,
        num_gpus=None if on_gpu else 0,
        object_store_memory=_OBJECT_STORE_BYTES,
        runtime_env={"py_executable": call.python} if call.python else None,
        _temp_dir=str(call.private),
    )


def join(address: str | None) -> None:
    try:
        ray.init(address=address)
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        if re.search("(?i)auth|token", type(error).__name__ + cause):
            raise ClusterError(
                f"the cluster at {address} did not accept this client's token; put the cluster's in RAY_AUTH_TOKEN, or "
                "name a file with it in RAY_AUTH_TOKEN_PATH"
            ) from None
        raise ClusterError(f"cannot join the cluster at {address}; run this on one of its nodes ({cause})") from None


def nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_node(node: str | None = None) -> dict[str, Any]:
    """Options that put a task or an actor on one node, by default this one, without taking a CPU."""
    return {"num_cpus": 0, "label_selector": {_ROUTE_TO_A_NODE: node or ray.get_runtime_context().get_node_id()}}


def survey(call: Call) -> list[dict[str, Any]]:
    join(call.request["cluster"]["address"])

    def describe() -> dict[str, Any] | None:  # sent whole, so that it runs on a node without ctrdist
        if find_spec("ctrdist") is None:
            return None
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray hides the GPUs from a task that has asked for none
        from ctrdist.training.machines import this_machine

        return asdict(this_machine())

    working = [node for node in nodes() if node["Resources"].get("CPU")]
    found = ray.get([ray.remote(max_calls=1)(describe).options(**on_node(node["NodeID"])).remote() for node in working])
    machines = []
    for node, machine in zip(working, found, strict=True):
        if machine is None:
            raise ClusterError(f"ctrdist is not installed on the node {node['NodeManagerAddress']}")
        offered = {"cpus": int(node["Resources"]["CPU"]), "gpus": int(node["Resources"].get("GPU", 0))}
        machines.append(machine | offered | {"name": f"the node {node['NodeManagerAddress']}"})
    return machines
