"""Whether the packages for sharding are installed and fit together, judged without importing them."""

import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata

from ctrdist.errors import InstallError

PACKAGES = ("torch", "torchrec", "fbgemm-gpu", "fbgemm-gpu-cpu", "tensordict", "ray")

# FBGEMM and TorchRec 1.n are built against torch 2.(n + 5), and no other.
_TORCH_MINOR_AHEAD = 5


def installed_versions(*more: str) -> dict[str, str]:
    versions = {}
    for package in (*more, *PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def _pins(extra: str) -> list[str]:
    entries = (entry.partition(";") for entry in metadata.requires("ctrdist") or ())
    return [pin.strip() for pin, _, marker in entries if re.search(rf"extra == ['\"]{extra}['\"]", marker)]


def install_commands(versions: Mapping[str, str], *, cuda: bool) -> list[str]:
    """Shell commands that take this environment to a working stack."""
    pip = [sys.executable, "-m", "pip"]
    commands = []
    # The two FBGEMM builds share their files, so neither survives the other's removal.
    if ("fbgemm-gpu-cpu" if cuda else "fbgemm-gpu") in versions:
        commands.append([*pip, "uninstall", "-y", "fbgemm-gpu", "fbgemm-gpu-cpu"])
    if cuda and versions.get("torch", "").endswith("+cpu"):
        commands.append([*pip, "uninstall", "-y", "torch"])
    commands.append([*pip, "install", *_pins("cuda" if cuda else "cpu")])
    if not cuda:
        commands.append([*pip, "install", "--no-deps", *(pin for pin in _pins("cuda") if pin.startswith("torchrec"))])
    return [shlex.join(command) for command in commands]


def _minor(version: str) -> int:
    return int(version.split(".")[1]) if re.match(r"\d+\.\d+\.", version) else -1


def sharding_problem(versions: Mapping[str, str], *, driver: bool, on_gpu: bool = False) -> str | None:
    """Why several workers cannot train here, or None if they can."""
    builds = [name for name in ("fbgemm-gpu", "fbgemm-gpu-cpu") if name in versions]
    missing = [name for name in ("ray", "torchrec", "tensordict") if name not in versions] + ["fbgemm"] * (not builds)
    if missing:
        return f"{', '.join(missing)} {'are' if missing[1:] else 'is'} not installed"
    if builds[1:]:
        return "fbgemm-gpu and fbgemm-gpu-cpu are both installed, and overwrite each other"
    (fbgemm,) = builds
    if fbgemm == "fbgemm-gpu" and (not driver or versions["torch"].endswith("+cpu")):
        return "fbgemm-gpu needs an NVIDIA driver and a CUDA build of torch"
    if fbgemm == "fbgemm-gpu-cpu" and on_gpu:
        return "fbgemm-gpu-cpu cannot train on GPUs"
    if not _minor(versions["torch"]) - _TORCH_MINOR_AHEAD == _minor(versions[fbgemm]) == _minor(versions["torchrec"]):
        found = ", ".join(f"{name} {versions[name]}" for name in ("torch", fbgemm, "torchrec"))
        return f"{found} were not built for each other"
    return None


def how_to_install() -> str:
    return "Run: " + " && ".join(install_commands(installed_versions(), cuda=has_nvidia_driver()))


def sharding_advice(*, on_gpu: bool = False) -> str | None:
    """The problem and its fix in one line, or None if there is none."""
    problem = sharding_problem(installed_versions(), driver=has_nvidia_driver(), on_gpu=on_gpu)
    return problem and f"{problem}. {how_to_install()}"


def require_sharding(*, on_gpu: bool) -> None:
    if advice := sharding_advice(on_gpu=on_gpu):
        raise InstallError(f"more than one worker needs Ray and TorchRec, but {advice}")


def require_ray() -> None:
    if "ray" not in installed_versions():
        raise InstallError(f"a cluster needs Ray, which is not installed. {how_to_install()}")
