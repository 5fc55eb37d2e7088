"""The models, by name. Each is a dense tower in a file of its own."""

from ctrdist.config import Config, ModelChoice, validate
from ctrdist.errors import ConfigError, suggestion
from ctrdist.models.dcfm import DCFM
from ctrdist.models.dcn_v2 import DCNv2
from ctrdist.models.deepfm import DeepFM
from ctrdist.models.fm import FM
from ctrdist.models.lr import LR
from ctrdist.models.tower import Network, Tower, TowerConfig

__all__ = ["TOWERS", "Network", "Tower", "TowerConfig", "choose_tower"]

TOWERS: dict[str, type[Tower]] = {"lr": LR, "fm": FM, "deepfm": DeepFM, "dcn_v2": DCNv2, "dcfm": DCFM}


def choose_tower(choice: ModelChoice) -> tuple[type[Tower], TowerConfig]:
    """The tower that a config's `model` section names, and its checked settings."""
    if choice.name not in TOWERS:
        raise ConfigError(f"model.name: there is no model {choice.name}; {suggestion(choice.name, TOWERS)}")
    tower = TOWERS[choice.name]
    return tower, validate(tower.Config, choice.model_extra, "model", Config)
