"""Reading a config and applying overrides to it."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from ctrdist.config.base import S, validate
from ctrdist.config.job import Config
from ctrdist.errors import ConfigError, suggestion

ConfigLike = Config | Mapping[str, Any] | str | PathLike[str]
Overrides = Iterable[str] | Mapping[str, Any]

# Sections that may be written as one word, and the key that the word then stands for.
_BARE_WORD_KEYS = {("model",): "name", ("data", "features"): "type"}


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, whose earlier value PyYAML would silently drop."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_config(config: ConfigLike, overrides: Overrides = ()) -> Config:
    """Reads a YAML file or a mapping. Overrides are `"train.epochs=3"` strings or `{"train.epochs": 3}`."""
    if isinstance(config, Config):
        values = config.model_dump()
    elif isinstance(config, Mapping):
        values = dict(config)
    else:
        values = read_yaml(Path(config))
    job = validate(Config, overridden(values, overrides))
    job.with_task()  # only to check; what is on auto stays so, and follows any later override
    return job


def load_data_settings(kind: type[S], values: Mapping[str, Any], overrides: Overrides) -> S:
    """Applies overrides, which start with `data.` as they do for a whole config, to some of that section's keys."""
    sections = overridden({"data": dict(values)}, overrides)
    data, allowed = sections.pop("data"), [f"data.{key}" for key in kind.model_fields]
    for key in [*sections, *(f"data.{key}" for key in (data if isinstance(data, dict) else ()))]:
        if key not in allowed:
            raise ConfigError(f"cannot set {key} here; {suggestion(key, allowed)}")
    return validate(kind, data, "data")


def parse_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    return list(map(_parse_override, [overrides] if isinstance(overrides, str) else overrides))


def overridden(values: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """A changed copy."""
    changed = dict(values)
    for key, value in parse_overrides(overrides):
        _assign(changed, key, value)
    return changed


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _StrictLoader)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        values = None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} is not a config: it should be YAML with sections such as data and model")
    return values


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ConfigError(f"{text!r} is not an override: write key=value, as in train.epochs=3")
    if len(value) in (1, 2) and not any(map(str.isalnum, value)) and value not in ("~", "[]", "{}"):
        return key.strip(), value  # a separator, such as | or ::, which YAML would take for its own syntax
    try:
        return key.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        return key.strip(), value  # such as the glob *.csv, which YAML takes for an alias


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    for depth, parent in enumerate(parents):
        child = values.get(parent)
        bare_key = _BARE_WORD_KEYS.get(tuple(parents[: depth + 1])) or _BARE_WORD_KEYS.get(tuple(parents[:depth]))
        if isinstance(child, str) and bare_key:
            child = {bare_key: child}
        if not isinstance(child, dict | None):
            raise ConfigError(f"cannot set {key}: {'.'.join(parents[: depth + 1])} is a value, not a section")
        values[parent] = values = dict(child or {})
    values[leaf] = value
