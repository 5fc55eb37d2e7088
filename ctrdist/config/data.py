"""The `data` section: which files there are, and how their rows are divided."""

from datetime import date
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    InstanceOf,
    NonNegativeInt,
    PlainSerializer,
    model_validator,
)

from ctrdist.config.base import LocalPath, Settings
from ctrdist.config.features import Feature
from ctrdist.config.presets import with_preset
from ctrdist.config.source import Layout, Meaning


class Frame:
    """Rows that were passed from Python. A saved config holds only NAME in their place."""

    NAME = "<table>"

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def __str__(self) -> str:
        return self.NAME


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, PathLike | date) else value


def _without_password(name: str) -> str:
    if "://" in name and urlsplit(name).password:
        raise ValueError("a URL must not hold a password, since runs save their config; give it in the environment")
    return name


def _as_inputs(value: Any) -> Any:
    inputs = value if isinstance(value, list | tuple) else [value]
    return [Frame(each) if hasattr(each, "columns") else _as_text(each) for each in inputs]


def _enough_memory(size: ByteSize) -> ByteSize:
    if size < _LEAST_MEMORY:
        raise ValueError(f"{size:,} bytes are too few; give at least {_LEAST_MEMORY // 10**6}MB")
    return size


Location = Annotated[str, BeforeValidator(_as_text), AfterValidator(_without_password)]
Files = Annotated[
    tuple[Location | InstanceOf[Frame], ...],
    BeforeValidator(_as_inputs),
    Field(min_length=1),
    PlainSerializer(lambda inputs: list(map(str, inputs)), when_used="json"),
]
Folder = Annotated[
    Location,
    AfterValidator(lambda name: name if "://" in name else str(Path(name).expanduser().absolute())),
]
Moment = Annotated[str, BeforeValidator(_as_text)]

_LEAST_MEMORY = 600 * 10**6
_TEST_OPTIONS = ("test", "test_from", "folds")


class Join(Layout):
    """A side file, with one row for each value of the column `key`, which it calls `file_key` if that differs."""

    file: Files
    key: str
    file_key: str | None = None


class Split(Settings):
    """How rows of the `train` files are held out."""

    valid: Annotated[float, Field(ge=0)] | None = None
    test: Annotated[float, Field(ge=0)] | None = None
    seed: NonNegativeInt = 0
    user: str | None = None
    time: str | None = None
    time_format: str | None = None
    valid_from: Moment | None = None
    test_from: Moment | None = None
    stratify: bool = False
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    fold: NonNegativeInt = 0

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True))
        for option, needed in [
            ("time_format", "time"),
            ("valid_from", "time"),
            ("test_from", "time"),
            ("fold", "folds"),
        ]:
            if option in given and needed not in given:
                raise ValueError(f"{option} needs {needed}")
        rivals = [("stratify", "user"), ("stratify", "time"), ("folds", "time"), ("folds", "test")]
        rivals += [(start, other) for start in ("valid_from", "test_from") for other in ("valid", "test", "user")]
        for pair in filter(given.issuperset, rivals):
            raise ValueError(f"give only one of {' and '.join(pair)}")
        if self.folds and self.fold >= self.folds:
            raise ValueError(f"fold counts from 0, so it must be below {self.folds}")
        for amount in (self.valid or 0, self.test or 0):
            if amount >= 1 and not (self.user and not self.folds and amount == int(amount)):
                raise ValueError(f"{amount:g} is not a share below 1; a whole number of rows needs user, without folds")
        return self


class DataConfig(Meaning):
    """The `data` section, laid over its preset."""

    preset: str | None = None
    root: Folder = Field(".", validate_default=True)
    train: Files
    valid: Files | None = None
    test: Files | None = None
    joins: dict[str, Join | None] = Field(default_factory=dict)
    features: dict[str, Feature | None] = Field(default_factory=dict)
    split: Split = Split()
    keep_negatives: Annotated[float, Field(gt=0, le=1)] = 1.0
    cache: LocalPath = Path("~/.cache/ctrdist")
    memory_limit: Annotated[ByteSize, AfterValidator(_enough_memory)] = ByteSize(4 * 10**9)

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        return with_preset(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _splits_agree(self) -> Self:
        split = self.split
        for name, option in [("valid", "valid"), ("valid", "valid_from"), *(("test", o) for o in _TEST_OPTIONS)]:
            if getattr(self, name) and getattr(split, option):
                raise ValueError(f"give {name} files or split.{option}, not both")
        if sum(share for share in self.held_out.values() if share < 1) >= 1:
            raise ValueError("split.valid and split.test leave no rows to train on")
        if self.scale and self.keep_negatives < 1:
            raise ValueError("keep_negatives is for clicks, and scale says that the labels are ratings")
        if self.other_labels and self.keep_negatives < 1:
            raise ValueError("keep_negatives is for one label; it would skew the others in ways that cannot be undone")
        if not self.holds_rows_out and (split.user or split.time or split.stratify):
            raise ValueError("split has no effect, since no rows of train are held out")
        return self

    @property
    def held_out(self) -> dict[str, float]:
        """What `valid` and `test` take of the `train` files: a share or, from 1, a number of each user's rows."""
        split = self.split
        if split.valid_from or split.test_from:
            return {}
        defaults = {"valid": 0.0 if self.valid else 0.1, "test": 0.0 if self.valid or self.test or split.folds else 0.1}
        return {
            name: n for name, n in (defaults | split.model_dump(include={*defaults}, exclude_none=True)).items() if n
        }

    @property
    def in_memory(self) -> bool:
        """Whether any input is a table that was passed from Python, which no other process can read."""
        inputs = [self.train, self.valid or (), self.test or (), *(join.file for join in self.joins.values() if join)]
        return any(isinstance(name, Frame) for names in inputs for name in names)

    @property
    def holds_rows_out(self) -> bool:
        return bool(self.held_out or self.split.folds or self.split.valid_from or self.split.test_from)
