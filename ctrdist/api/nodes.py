"""Making this machine a node of a cluster."""

import ipaddress
from collections.abc import Callable

import psutil

from ctrdist.cluster import calls
from ctrdist.errors import ConfigError
from ctrdist.progress import Progress
from ctrdist.stack import require_ray

_SHORTEST_TOKEN = 16


def run_node(
    ip: str,
    token: str,
    *,
    join: str | None,
    port: int,
    cpus: int | None,
    gpus: int | None,
    progress: Progress,
    stop_asked: Callable[[], bool],
) -> None:
    """Runs the head, or a node that joins one, until it is asked to stop."""
    if len(token) < _SHORTEST_TOKEN:
        raise ConfigError(
            f"a node needs a token of at least {_SHORTEST_TOKEN} characters, in RAY_AUTH_TOKEN or by --stdin"
        )
    own = [each.address for addresses in psutil.net_if_addrs().values() for each in addresses if "." in each.address]
    if ip not in own or ipaddress.ip_address(ip).is_loopback:
        others = ", ".join(each for each in own if not ipaddress.ip_address(each).is_loopback) or "it has none"
        raise ConfigError(f"--ip must be an address by which other machines reach this one ({others}), not {ip}")
    require_ray()
    calls.run_node({"ip": ip, "port": port, "join": join, "cpus": cpus, "gpus": gpus}, token, progress, stop_asked)
