"""The environment of the processes that use Ray."""

import os
import secrets
import sys
from pathlib import Path

USER_HOME = "CTRDIST_USER_HOME"


def _common() -> dict[str, str]:
    return {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder, data and all
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_TRAIN_METRICS_ENABLED": "0",
    }


def for_client() -> dict[str, str]:
    """To join a cluster. The user's own settings of Ray stand, so that a token is found where Ray looks for one."""
    return {"RAY_AUTH_MODE": "token"} | dict(os.environ) | _common()


def for_node(private: Path, token: str) -> dict[str, str]:
    """Settings under which Ray's daemons contact nothing but their cluster, and serve only those with the token."""
    # Unless it finds this file in its home, Ray asks cloud metadata addresses where it runs, usage stats on or off.
    (private / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    own = {"HOME": str(private), USER_HOME: str(Path.home()), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    # `ray start` would post a notice that statistics are off.
    return inherited | _common() | own | {"RAY_USAGE_STATS_REPORT_URL": "disabled:"}


def for_private_ray(private: Path) -> dict[str, str]:
    """A node of its own, which listens on loopback alone."""
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    # Spare processes that Ray starts ahead would lack the job's runtime environment, and so never be used.
    no_spares = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
    return for_node(private, secrets.token_hex(32)) | loopback | no_spares


def restore_home() -> None:
    """Gives a process that Ray started the user's home back, for their caches and credentials."""
    if USER_HOME in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME]
