"""What a sweep's file holds."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ctrdist.config import Overrides, Settings, validate
from ctrdist.config.base import Auto, LocalPath
from ctrdist.config.loading import overridden, read_yaml
from ctrdist.errors import ConfigError
from ctrdist.experiments.jobs import Described, Values, dotted, read_described, split_overrides

Options = Annotated[list[Any], Field(min_length=1)]


class Dimension(Settings):
    """How one key varies. A bare list is a choice."""

    choice: Options | None = None
    grid: Options | None = None
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_list(cls, value: Any) -> Any:
        return {"choice": value} if isinstance(value, list | tuple) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of choice, grid, uniform and log_uniform")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError("give the lower bound first, and then a higher one")
        return self

    @property
    def options(self) -> list[Any] | None:
        return self.choice or self.grid

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.uniform or self.log_uniform


class EarlyStopping(Settings):
    after_epochs: Auto[PositiveFloat] = None
    keep_one_in: Annotated[float, Field(gt=1)] = 5


class Sweep(Settings):
    base: dict[str, Any]
    space: dict[str, Dimension] | None = None
    trials: Auto[PositiveInt] = None
    minutes: PositiveFloat | None = None
    early_stopping: EarlyStopping | None = EarlyStopping()
    concurrency: Auto[PositiveInt] = None
    keep_models: PositiveInt | None = 3
    seed: NonNegativeInt = 0
    output: LocalPath = Path("runs/sweep")


def load_sweep(described: Described, overrides: Overrides) -> Sweep:
    """Its `base` comes back as a whole job, with `settings` and the overrides for jobs laid over it."""
    (values, folder), (own, for_jobs) = read_described(described), split_overrides(overrides)
    if "data" in values and "base" not in values:  # a plain config: sweep its model's own space
        values = {"base": values, "output": f"{values.get('output', 'runs/first')}-sweep"}
    in_space = {key.removeprefix("space."): own.pop(key) for key in list(own) if key.startswith("space.")}
    values = overridden(values, own)
    if in_space:
        space = _mapping(values.get("space") or {}, "space") | in_space
        values["space"] = {key: each for key, each in space.items() if each is not None}
    settings = dotted(_mapping(values.pop("settings", {}), "settings"))
    if isinstance(values.get("base"), str | Path):
        values["base"] = read_yaml(folder / Path(values["base"]).expanduser())
    sweep = validate(Sweep, values)
    for key in for_jobs.keys() & (sweep.space or {}).keys():
        raise ConfigError(f"{key} is in the space, so it cannot be set; to fix its value, add space.{key}=null")
    base = overridden(overridden(sweep.base, settings), for_jobs)
    return sweep.model_copy(update={"base": {key: value for key, value in base.items() if key != "output"}})


def _mapping(values: Any, key: str) -> Values:
    if not isinstance(values, dict):
        raise ConfigError(f"{key} must hold keys and values, not {values!r}")
    return values
