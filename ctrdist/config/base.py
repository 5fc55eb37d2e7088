"""The base of all settings, and their error messages."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ctrdist.errors import ConfigError, nearest, suggestion

Probability = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]
GivenPath = Annotated[
    Path,
    BeforeValidator(lambda name: str(name) if isinstance(name, int | date) else name),  # as in output=2027-01-31
    AfterValidator(lambda path: path.expanduser().absolute()),
]
LocalPath = Annotated[GivenPath, Field(validate_default=True)]

_UNION_MEMBERS = ("function-", "is-instance")  # how pydantic names them in an error's path

T = TypeVar("T")
Auto = Annotated[T | None, BeforeValidator(lambda value: None if value == "auto" else value)]
"""A setting that is worked out from the data or the hardware when it is None, which users write as `auto`."""


class Settings(BaseModel):
    """A section of a config. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class NamedSettings(Settings):
    """A section with a `name`, which may be written as that word alone."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


S = TypeVar("S", bound=BaseModel)


def validate(kind: type[S], values: Any, section: str = "", whole: type[BaseModel] | None = None) -> S:
    """Builds settings, or raises a ConfigError that names the key. `section` is where they sit in the `whole`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = [str(part) for part in first["loc"] if not str(part).startswith(_UNION_MEMBERS)]
    prefix = f"{section}." if section else ""
    key = (prefix + ".".join(path)).rstrip(".")
    if first["type"] == "extra_forbidden":
        misplaced = [other for other in _all_keys(whole or kind, "") if f".{other}".endswith(f".{path[-1]}")]
        hint = f"did you mean {' or '.join(misplaced)}?" if misplaced else _nearest_key(kind, path, prefix)
        raise ConfigError(f"unknown key {key}; {hint}")
    if first["type"] == "missing":
        raise ConfigError(f"{key} is missing")
    if first["type"] == "value_error":
        raise ConfigError(f"{key}: {first['ctx']['error']}")
    if first["type"] == "model_type":
        raise ConfigError(f"{key or 'a config'} must hold keys and values, not {first['input']!r}")
    raise ConfigError(f"{key}: {first['msg'].removeprefix('Input ')}, not {first['input']!r}")


def _nearest_key(root: type[BaseModel], path: list[str], prefix: str) -> str:
    *parents, word = path
    section = root
    for parent in parents:
        if parent in section.model_fields:  # other parts of the path are the user's own names, such as features
            section = _section_in(section.model_fields[parent].annotation) or section
    here = prefix + "".join(f"{parent}." for parent in parents)
    if match := nearest(word, section.model_fields):
        return f"did you mean {here}{match}?"
    return suggestion(word, section.model_fields) if section.model_fields else "there are no options to set here"


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _all_keys(section: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _all_keys(field.annotation, f"{prefix}{name}.")
