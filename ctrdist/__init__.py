"""Click-through-rate and recommendation models from a laptop to a cluster, with one config."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctrdist.errors import CtrdistError

if TYPE_CHECKING:
    from ctrdist.api.checks import check_cluster
    from ctrdist.api.data import init, prepare
    from ctrdist.api.demonstration import demo
    from ctrdist.api.exporting import export
    from ctrdist.api.models import Model
    from ctrdist.api.planning import plan
    from ctrdist.api.runs import Run, load
    from ctrdist.api.system import doctor, list_models
    from ctrdist.api.training import train
    from ctrdist.experiments.benchmarks import benchmark
    from ctrdist.experiments.reports import report
    from ctrdist.experiments.sweeps import sweep
    from ctrdist.serving.explanations import explain
    from ctrdist.serving.server import serve

__all__ = [
    "CtrdistError",
    "Model",
    "Run",
    "benchmark",
    "check_cluster",
    "demo",
    "doctor",
    "explain",
    "export",
    "init",
    "list_models",
    "load",
    "plan",
    "prepare",
    "report",
    "serve",
    "sweep",
    "train",
]

# Imported on first use, because torch takes seconds to load and `ctrdist --help` should not.
_MODULES = {
    "check_cluster": "api.checks",
    "plan": "api.planning",
    "init": "api.data",
    "prepare": "api.data",
    "demo": "api.demonstration",
    "Run": "api.runs",
    "load": "api.runs",
    "doctor": "api.system",
    "list_models": "api.system",
    "train": "api.training",
    "Model": "api.models",
    "export": "api.exporting",
    "serve": "serving.server",
    "explain": "serving.explanations",
    "sweep": "experiments.sweeps",
    "benchmark": "experiments.benchmarks",
    "report": "experiments.reports",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ctrdist' has no attribute {name!r}")
    return getattr(import_module(f"ctrdist.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
