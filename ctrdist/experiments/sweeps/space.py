"""A sweep's space, checked against its base config, and the job that each point of it stands for."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from ctrdist.config import Config, validate
from ctrdist.config.loading import overridden
from ctrdist.errors import ConfigError
from ctrdist.experiments.jobs import Values, applies, checked, for_model, model_of, options_of, refuse_unused
from ctrdist.experiments.sweeps.settings import Dimension

MODEL = "model.name"
MOST_GRID_POINTS = 100_000
# Trials that differed in these could not be compared, or would write over each other.
_FIXED = (
    *("output", "task", "train.monitor", "train.test", "train.ranked_users", "cluster.address", "cluster.device"),
    *(f"data.{key}" for key in ("preset", "root", "valid", "test", "split", "weight", "skip_bad_rows", "user", "item")),
    *(f"data.{key}" for key in ("label", "other_labels", "label_threshold", "label_values", "drop_labels", "scale")),
)
_SIZING = ("model.", "train.batch_size", "train.negatives", "train.optimizer", "tables.dense_below", "cluster.workers")
_DEPTHS = ("cross_layers", "attention_layers", "interaction_layers")


class Space(BaseModel):
    base: Values
    dimensions: dict[str, Dimension]
    whole_numbers: list[str]
    """The ranges whose keys take no fractions."""
    options: dict[str, list[str]]
    """Those of each model that a trial may have."""

    @property
    def grid(self) -> list[dict[str, int]]:
        """Each combination of positions in the grids; one empty one if there are none."""
        sizes = {key: range(len(each.grid)) for key, each in self.dimensions.items() if each.grid}
        points = (dict(zip(sizes, point, strict=True)) for point in itertools.product(*sizes.values()))
        distinct = (
            {key: n for key, n in point.items() if self.applies(key, self._model_at(point))} for point in points
        )
        return [dict(point) for point in dict.fromkeys(tuple(point.items()) for point in distinct)]

    def _model_at(self, point: dict[str, int]) -> str | None:
        names = self.dimensions[MODEL].grid if MODEL in point else None
        return names[point[MODEL]] if names else None

    def applies(self, key: str, model: str | None) -> bool:
        return model is None or applies(key, self.options[model])

    def job(self, settings: Values) -> Values:
        model = settings.get(MODEL)
        return overridden(for_model(self.base, model, self.options[model]) if model else self.base, settings)

    def largest(self, size: Callable[[Config], int]) -> int:
        """The size of the largest trial, found by giving each key in turn its costliest value."""
        return max(self._largest_of(model, size) for model in self.options)

    def _largest_of(self, model: str, size: Callable[[Config], int]) -> int:
        most, settings = 0, {MODEL: model} if MODEL in self.dimensions else {}
        for key, dimension in self.dimensions.items():
            if not (key.startswith(_SIZING) and self.applies(key, model)):
                continue
            values = _values_to_try(key, dimension, model)
            for trial in [settings | {key: value} for value in values if not isinstance(value, float)]:
                with suppress(ConfigError):  # values that are right alone may not go together
                    if (found := size(checked(self.job(trial)))) > most:
                        most, settings = found, trial
        return most


def build_space(base: Values, dimensions: dict[str, Dimension]) -> tuple[Space, list[Config]]:
    """Refuses an unknown key, or a value that its key cannot take. Also returns the base, then a job for each value."""
    configs = [checked(base)]
    if not dimensions:
        raise ConfigError("space is empty; leave it out to search the model's own")
    for key in (key for key in dimensions for fixed in _FIXED if f"{key}.".startswith(f"{fixed}.")):
        raise ConfigError(f"space: {key} must be the same in every trial, or they could not be compared")
    if "data.train" in dimensions and configs[0].data.holds_rows_out:
        raise ConfigError("space: data.train can vary only if no rows are held out from it; give data.valid")
    for key in dimensions.keys() & set(Config.model_fields):
        raise ConfigError(f"space: {key} is a section; name one of its keys, as in model.name")
    if math.prod(len(each.grid) for each in dimensions.values() if each.grid) > MOST_GRID_POINTS:
        raise ConfigError(f"space: the grids have over {MOST_GRID_POINTS:,} points; make some of them a choice")
    names = dimensions[MODEL].options if MODEL in dimensions else [model_of(base)]
    if not names or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"space: {MODEL} takes a choice or a grid of models' names")
    options = {name: options_of(name) for name in names}
    refuse_unused(dimensions, options.values())
    ordered = dict(sorted(dimensions.items(), key=lambda entry: entry[0] != MODEL))  # the others depend on the model
    space = Space(base=base, dimensions=ordered, whole_numbers=[], options=options)
    for name, (key, dimension) in itertools.product(names, ordered.items()):
        if not space.applies(key, name):
            continue
        model = {MODEL: name} if MODEL in ordered else {}
        values = _values_to_try(key, dimension, name)
        configs += [checked(space.job(model | {key: value}), "space: ") for value in values]
        if dimension.bounds and not _accepts(configs[-1], key, values[0] + min(values[1] - values[0], 1) / 2):
            space.whole_numbers.append(key)
    monitor = configs[0].with_task().train.monitor
    for config in (config for config in configs if config.with_task().train.monitor != monitor):
        raise ConfigError(
            f"space: {config.model.name} is not judged by {monitor} as the base is; set task, and train.monitor"
        )
    return space, configs


def _values_to_try(key: str, dimension: Dimension, model: str) -> list[Any]:
    """For one model: each option, or a range's two ends."""
    if key == MODEL:
        return [model]
    return dimension.options or [int(end) if end == int(end) else end for end in dimension.bounds or ()]


def _accepts(config: Config, key: str, value: float) -> bool:
    try:
        checked(overridden(config.model_dump(), {key: value}))
    except ConfigError:
        return False
    return True


def default_space(config: Config, *, has_large_tables: bool) -> dict[str, Dimension]:
    """Rates and penalties; widths and depths around the config's own; and what the tower adds."""
    from ctrdist.models.catalog import choose_tower  # loads torch

    tower, chosen = choose_tower(config.model)
    options, own = chosen.model_dump(), dict[str, Any]()
    if dim := options.get("embedding_dim"):
        own["embedding_dim"] = sorted({max(dim // 2, 1), dim, 2 * dim})
    if "normalise_embeddings" in options:
        own["normalise_embeddings"] = [False, True]
    if hidden := options.get("hidden"):
        own["hidden"] = [[max(int(size * factor), 1) for size in hidden] for factor in (0.25, 0.5, 1)]
    if "dropout" in options:
        own["dropout"] = {"uniform": [0, 0.5]}
    own |= {key: [1, 2, 3, 4] for key in _DEPTHS if key in options and _accepts(config, f"model.{key}", 1)}
    # An option within one that is switched off, such as refine, stays off.
    own |= {key: each for key, each in tower.search_space.items() if options.get(key.partition(".")[0], 0) is not None}
    space: dict[str, Any] = {
        "train.learning_rate": {"log_uniform": [1e-4, 2e-2]},
        "tables.l2": {"log_uniform": [1e-6, 1e-1]},
    }
    if has_large_tables:
        space |= {"tables.learning_rate": {"log_uniform": [1e-3, 0.3]}, "tables.decay": {"log_uniform": [0.01, 3]}}
    space |= {f"model.{key}": each for key, each in own.items()}
    return {key: validate(Dimension, each, key) for key, each in space.items()}
