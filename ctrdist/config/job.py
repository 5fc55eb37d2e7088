"""The sections of a job's config."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ctrdist.config.base import Auto, LocalPath, NamedSettings, Settings
from ctrdist.config.data import DataConfig


class ModelChoice(NamedSettings):
    """A model's name. The other keys belong to that model, which checks them."""

    model_config = ConfigDict(extra="allow")

    name: str = "deepfm"


class TrainConfig(Settings):
    epochs: PositiveInt = 10
    batch_size: Auto[PositiveInt] = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    optimizer: Literal["adam", "sgd", "adagrad", "rmsprop"] = "adam"
    learning_rate: NonNegativeFloat = 1e-3
    l2: NonNegativeFloat = 0.0
    average_steps: PositiveInt = 100
    validations_per_epoch: PositiveInt = 4
    monitor: Literal["auc", "logloss"] = "auc"
    anneal: Literal["cosine"] | None = None
    plateau_patience: PositiveInt | None = 3
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.3
    patience: PositiveInt | None = 8
    precision: Auto[Literal["float32", "bfloat16"]] = None
    compile: Auto[bool] = None


class TablesConfig(Settings):
    dense_below: Auto[NonNegativeInt] = None
    init_std: NonNegativeFloat = 1e-4
    l2: Auto[NonNegativeFloat] = None
    optimizer: Literal["rowwise_adagrad", "sgd"] = "rowwise_adagrad"
    learning_rate: NonNegativeFloat = 0.01
    eps: PositiveFloat = 1e-8
    decay: NonNegativeFloat = 0.3


class ClusterConfig(Settings):
    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    device: Auto[Literal["cpu", "cuda"]] = None


class Config(Settings):
    """A whole job."""

    data: DataConfig
    model: ModelChoice = ModelChoice()
    train: TrainConfig = TrainConfig()
    tables: TablesConfig = TablesConfig()
    cluster: ClusterConfig = ClusterConfig()
    output: LocalPath = Path("runs/first")
