"""The models by name, and users' own by import path."""

import pkgutil
import sys
from pathlib import Path

from ctrdist.config import Config, ModelChoice, validate
from ctrdist.errors import ConfigError, suggestion
from ctrdist.models.tower import Tower, TowerConfig

_CLASSES = {
    "lr": "LR",
    "fm": "FM",
    "ffm": "FFM",
    "fwfm": "FwFM",
    "fmfm": "FmFM",
    "afm": "AFM",
    "ifm": "IFM",
    "difm": "DIFM",
    "nfm": "NFM",
    "pnn": "PNN",
    "onn": "ONN",
    "fint": "FINT",
    "fibinet": "FiBiNET",
    "wide_deep": "WideDeep",
    "deepfm": "DeepFM",
    "xdeepfm": "XDeepFM",
    "autoint": "AutoInt",
    "autoint_apg": "AutoIntAPG",
    "destine": "DESTINE",
    "dcn": "DCN",
    "dcn_v2": "DCNv2",
    "fgcnn": "FGCNN",
    "frnet": "FRNet",
    "final_mlp": "FinalMLP",
    "final_net": "FinalNet",
    "dlrm": "DLRM",
    "masknet": "MaskNet",
    "wukong": "Wukong",
    "din": "DIN",
    "mmoe": "MMoE",
    "frcnn_f": "FRCNNF",
    "faem": "FAEM",
    "faenn": "FAENN",
    "dcfm": "DCFM",
    "popular": "Popular",
    "ncf": "NCF",
    "cfm": "CFM",
    "cfn": "CFN",
    "accdn": "ACCDN",
    "bias": "Bias",
    "pmf": "PMF",
    "convmf": "ConvMF",
    "carl": "CARL",
    "daml": "DAML",
    "rpdfm": "RPDFM",
}
TOWERS: dict[str, type[Tower]] = {
    name: pkgutil.resolve_name(f"ctrdist.models.{name}:{kind}") for name, kind in _CLASSES.items()
}


def choose_tower(choice: ModelChoice) -> tuple[type[Tower], TowerConfig]:
    """The tower that a config's `model` section names, and its checked settings."""
    if choice.name not in TOWERS and not _is_import_path(choice.name):
        raise ConfigError(f"model.name: there is no model {choice.name}; {suggestion(choice.name, TOWERS)}")
    tower = TOWERS.get(choice.name) or _imported(choice.name)
    return tower, validate(tower.Config, choice.model_extra, "model", Config)


def search_working_directory(choice: ModelChoice) -> None:
    """For training only. A saved run names its tower too, and must not be able to run code that came with it."""
    if _is_import_path(choice.name) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _is_import_path(name: str) -> bool:
    return ":" in name or "." in name


def _imported(path: str) -> type[Tower]:
    if ".__main__" in path:
        raise ConfigError(f"model.name: importing {path} would run a program; put the tower in a module")
    try:
        tower = pkgutil.resolve_name(path)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"model.name: cannot import {path} ({error}); if you trust its code, install it or add its folder to "
            "PYTHONPATH"
        ) from None
    except (AttributeError, ValueError) as error:
        raise ConfigError(f"model.name: cannot import {path} ({error}); write it as module:Class") from None
    if not (isinstance(tower, type) and issubclass(tower, Tower) and hasattr(tower, "Config")):
        raise ConfigError(f"model.name: {path} is not a subclass of ctrdist.models.Tower with a Config")
    return tower
