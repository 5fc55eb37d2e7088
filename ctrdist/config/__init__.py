"""Typed settings, read from YAML and `key=value` overrides."""

from ctrdist.config.base import Probability, Settings, validate
from ctrdist.config.data import DataConfig, Feature, Source
from ctrdist.config.job import ClusterConfig, Config, ModelChoice, TablesConfig, TrainConfig
from ctrdist.config.loading import ConfigLike, Overrides, load_config

__all__ = [
    "ClusterConfig",
    "Config",
    "ConfigLike",
    "DataConfig",
    "Feature",
    "ModelChoice",
    "Overrides",
    "Probability",
    "Settings",
    "Source",
    "TablesConfig",
    "TrainConfig",
    "load_config",
    "validate",
]
