"""Typed settings, read from YAML and `key=value` overrides."""

from ctrdist.config.base import Probability, Settings, validate
from ctrdist.config.data import DataConfig, Frame, Join, Split
from ctrdist.config.features import Feature
from ctrdist.config.job import ClusterConfig, Config, ModelChoice, TablesConfig, TrainConfig
from ctrdist.config.loading import ConfigLike, Overrides, load_config, load_data_settings
from ctrdist.config.source import SIDES, JoinedFeatures, Layout, Meaning, Reading, Side, Source

__all__ = [
    "SIDES",
    "ClusterConfig",
    "Config",
    "ConfigLike",
    "DataConfig",
    "Feature",
    "Frame",
    "Join",
    "JoinedFeatures",
    "Layout",
    "Meaning",
    "ModelChoice",
    "Overrides",
    "Probability",
    "Reading",
    "Settings",
    "Side",
    "Source",
    "Split",
    "TablesConfig",
    "TrainConfig",
    "load_config",
    "load_data_settings",
    "validate",
]
