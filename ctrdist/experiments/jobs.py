"""Building a job's config from layers of settings, some of which are meant for several models."""

from collections.abc import Collection, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ctrdist.config import Config, ModelChoice, Overrides, load_config
from ctrdist.config.loading import overridden, parse_overrides, read_yaml
from ctrdist.errors import ConfigError, suggestion

Values = dict[str, Any]
Described = Mapping[str, Any] | str | PathLike[str]
JOB_SECTIONS = tuple(name for name in Config.model_fields if name != "output")


def read_described(described: Described) -> tuple[Values, Path]:
    """A sweep's or a suite's values, and the folder at which the names of other configs start."""
    if isinstance(described, Mapping):
        return dict(described), Path.cwd()
    return read_yaml(Path(described)), Path(described).absolute().parent


def split_overrides(overrides: Overrides) -> tuple[Values, Values]:
    """Those for the sweep or suite itself, and those for each of its jobs."""
    pairs = parse_overrides(overrides)
    for_jobs = {key: value for key, value in pairs if key.partition(".")[0] in JOB_SECTIONS}
    return {key: value for key, value in pairs if key not in for_jobs}, for_jobs


def dotted(values: Mapping[str, Any], prefix: str = "") -> Values:
    """Nested settings by dotted key, so that laying them over others keeps the rest of each section."""
    flat: Values = {}
    for key, value in values.items():
        name = "model.name" if prefix + key == "model" and isinstance(value, str) else f"{prefix}{key}"
        flat |= dotted(value, f"{name}.") if isinstance(value, dict) and value else {name: value}
    return flat


def model_of(job: Mapping[str, Any]) -> str:
    model = job.get("model") or {}
    return str(model.get("name", ModelChoice().name) if isinstance(model, dict) else model)


def options_of(model: str) -> list[str]:
    from ctrdist.models.catalog import choose_tower, search_working_directory  # loads torch

    search_working_directory(choice := ModelChoice(name=model))
    return ["name", *type(choose_tower(choice)[1]).model_fields]


def applies(key: str, options: Collection[str]) -> bool:
    """Whether a dotted key is anything but an option that a model lacks."""
    section, _, rest = key.partition(".")
    return section != "model" or not rest or rest.partition(".")[0] in options


def refuse_unused(keys: Iterable[str], options: Collection[Collection[str]]) -> None:
    """A shared option is left out for a model that lacks it, so one that all of them lack would be ignored."""
    for key in (key for key in keys if not any(applies(key, each) for each in options)):
        known = dict.fromkeys(f"model.{name}" for each in options for name in each)
        raise ConfigError(f"unknown key {key}; {suggestion(key, known)}")


def for_model(job: Values, model: str, options: Collection[str]) -> Values:
    """The job with another model, which keeps those of the first one's options that it also has."""
    section = job["model"] if isinstance(job.get("model"), dict) else {}
    return job | {"model": {key: value for key, value in section.items() if key in options} | {"name": model}}


def checked(job: Values, context: str = "") -> Config:
    """Raises what `train` would about the job's settings."""
    from ctrdist.models.catalog import choose_tower

    try:
        config = load_config(job)
        choose_tower(config.model)
    except ConfigError as error:
        raise ConfigError(f"{context}{error}") from None
    if config.data.in_memory:
        raise ConfigError(f"{context}trials run in other processes, so their rows must be in files, not in a table")
    return config


def anchored(job: Values) -> Values:
    """The job with its folders in full, so that it trains alike from anywhere."""
    config = load_config(job)
    folders = {"root": config.data.root, "cache": str(config.data.cache)}
    return overridden(
        job, {f"data.{key}": name for key, name in folders.items() if key == "root" or key in job["data"]}
    )
