"""The sections of a job's config."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ctrdist.config.base import Auto, GivenPath, LocalPath, NamedSettings, Settings
from ctrdist.config.data import DataConfig, Folder
from ctrdist.config.tasks import TaskName, data_for, usual_task
from ctrdist.errors import ConfigError

CUTOFFS = (5, 10, 20, 30)
RANKING_METRICS = tuple(f"{name}@{cutoff}" for name in ("hr", "recall", "ndcg") for cutoff in CUTOFFS)
LOSSES = ("logloss", "mse", "mae", "mean_logloss")
_MONITORS = {"click": ("auc", "logloss"), "grades": ("mse", "mae", "logloss"), "rating": ("mse", "mae")}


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
    monitor: Auto[str] = None
    negatives: Auto[Annotated[int, Field(ge=0, le=1000)]] = None
    ranked_users: Auto[NonNegativeInt] = None
    anneal: Literal["cosine"] | None = None
    plateau_patience: PositiveInt | None = 3
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.3
    patience: PositiveInt | None = 8
    test: bool = True
    warm_start: GivenPath | None = None
    warm_factor: Auto[PositiveFloat] = None
    precision: Auto[Literal["float32", "bfloat16"]] = None
    compile: Auto[bool] = None
    cuda_graphs: bool = False

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.warm_factor and not self.warm_start:
            raise ValueError("warm_factor needs warm_start")
        if self.cuda_graphs and self.compile is False:
            raise ValueError("cuda_graphs needs compile to be true or auto")
        return self


class TablesConfig(Settings):
    dense_below: Auto[NonNegativeInt] = None
    init_std: NonNegativeFloat = 1e-4
    l2: Auto[NonNegativeFloat] = None
    dense_boost: Auto[PositiveFloat] = None
    optimizer: Literal["rowwise_adagrad", "sgd"] = "rowwise_adagrad"
    learning_rate: NonNegativeFloat = 0.01
    eps: PositiveFloat = 1e-8
    decay: NonNegativeFloat = 0.3
    expire_after: Annotated[int, Field(ge=1, le=60_000)] | None = None


class CheckpointConfig(Settings):
    every_seconds: PositiveFloat | None = 600
    every_steps: PositiveInt | None = None
    keep: PositiveInt = 2
    path: Folder | None = None
    stop_at_step: PositiveInt | None = None


class ClusterConfig(Settings):
    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    device: Auto[Literal["cpu", "cuda"]] = None
    address: Annotated[str, Field(pattern=r"^(auto|[\w.-]+:\d+)$")] | None = None
    min_workers: PositiveInt | None = None
    cpus_per_worker: Auto[PositiveInt] = None
    restarts: NonNegativeInt = 3
    timeout: PositiveFloat = 1800

    @model_validator(mode="after")
    def _range_fits(self) -> Self:
        if self.min_workers and not (self.address and self.min_workers <= self.workers):
            raise ValueError("min_workers needs address, and cannot be above workers")
        return self

    @property
    def uses_ray(self) -> bool:
        return self.workers > 1 or self.address is not None


class Config(Settings):
    """A whole job."""

    data: DataConfig
    task: Auto[TaskName] = None
    model: ModelChoice = ModelChoice()
    train: TrainConfig = TrainConfig()
    tables: TablesConfig = TablesConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    cluster: ClusterConfig = ClusterConfig()
    output: LocalPath = Path("runs/first")

    @model_validator(mode="before")
    @classmethod
    def _data_suits_the_model(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("data"), dict)):
            return values
        model = values.get("model")
        name = str(model.get("name") if isinstance(model, dict) else model)
        return values | {"data": data_for(values["data"], name, values.get("task"))}

    def metrics_beside(self, of_task: tuple[str, ...]) -> tuple[str, ...]:
        """Those, with the ones that several labels or users add."""
        ranks = self.data.user is not None and self.train.ranked_users != 0
        return ("mean_auc", "mean_logloss") * bool(self.data.other_labels) + of_task + RANKING_METRICS * ranks

    def with_task(self) -> "Config":
        """Fills in the task and what follows from it, and checks that the data and the settings suit it."""
        data, train, usual = self.data, self.train, usual_task(self.model.name)
        task = self.task or ("rating" if usual == "click" and data.scale else usual)
        if task != "click" and not data.scale:
            raise ConfigError(f"the task {task} needs data.scale, the lowest rating and the highest, as in [1, 5]")
        if task == "click" and data.scale:
            raise ConfigError("data.scale says that the labels are ratings; set task to grades or rating")
        can_sample = task == "grades" and data.user is not None
        negatives = 4 * can_sample if train.negatives is None else train.negatives
        if negatives and not can_sample:
            raise ConfigError("train.negatives needs task: grades, and the columns data.user and data.item")
        if train.ranked_users and not data.user:
            raise ConfigError("train.ranked_users needs the columns data.user and data.item")
        choices = self.metrics_beside(_MONITORS[task])
        monitor = train.monitor or ("ndcg@10" if negatives and "ndcg@10" in choices else choices[0])
        if monitor not in choices:
            raise ConfigError(
                f"train.monitor: {monitor!r} is not measured in this job; choose from {', '.join(choices)}"
            )
        resolved = train.model_copy(update={"monitor": monitor, "negatives": negatives})
        return self.model_copy(update={"task": task, "train": resolved})
