"""The models. Each is a dense tower in a file of its own."""

from ctrdist.models.catalog import TOWERS, choose_tower
from ctrdist.models.network import Network
from ctrdist.models.tower import DeepConfig, EmbeddingConfig, Tower, TowerConfig

__all__ = ["TOWERS", "DeepConfig", "EmbeddingConfig", "Network", "Tower", "TowerConfig", "choose_tower"]
