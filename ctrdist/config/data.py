"""Settings that describe the input files and their features."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ctrdist.config.base import LocalPath, Probability, Settings

FeatureType = Literal["categorical", "log_buckets", "numeric", "hour", "weekday", "weekend", "list", "sequence"]
FileFormat = Literal["delimited", "libfm"]

_ID_OPTIONS = {"min_count", "hash_buckets", "table"}
_OPTIONS: dict[str, set[str]] = {
    "categorical": _ID_OPTIONS,
    "log_buckets": {"min_count"},
    "numeric": set(),
    **{part: {"min_count", "format"} for part in ("hour", "weekday", "weekend")},
    **{ragged: _ID_OPTIONS | {"separator", "max_length"} for ragged in ("list", "sequence")},
}


class Feature(Settings):
    """How one column becomes a field. A bare type, as in `user: categorical`, is enough."""

    type: FeatureType = "categorical"
    column: str | None = None
    group: str | None = None
    min_count: PositiveInt | None = None
    hash_buckets: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    table: str | None = None
    format: str | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    max_length: Annotated[int, Field(ge=1, le=10_000)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        given = set(self.model_dump(exclude_none=True)) - {"type", "column", "group"}
        if stray := sorted(given - _OPTIONS[self.type]):
            raise ValueError(f"{stray[0]} does not apply to a feature of type {self.type}")
        if len(rivals := sorted(given & _ID_OPTIONS)) > 1:
            raise ValueError(f"give only one of {' and '.join(rivals)}")
        return self

    @property
    def holds_ids(self) -> bool:
        return "table" in _OPTIONS[self.type]


class Source(Settings):
    """All that is needed to read a data set's files and turn their columns into fields."""

    format: FileFormat = "delimited"
    encoding: str = "utf-8"
    label: str
    columns: tuple[str, ...] | None = None
    features: dict[str, Feature]
    min_count: PositiveInt = 2

    @model_validator(mode="after")
    def _features_agree(self) -> Self:
        if not self.features:
            raise ValueError("features is empty; list the columns to learn from, or name a preset")
        if self.label.casefold() in (column.casefold() for column in self.feature_columns):
            raise ValueError(f"the label {self.label} cannot also be a feature")
        for name, feature in self.features.items():
            owner = self.features.get(feature.table or "")
            if feature.table and not (owner and owner.holds_ids and owner.table is None):
                raise ValueError(f"features.{name}.table must name a feature that has a table of ids of its own")
        return self

    def column_of(self, feature: str) -> str:
        return self.features[feature].column or feature

    def table_of(self, feature: str) -> str:
        return self.features[feature].table or feature

    @property
    def feature_columns(self) -> list[str]:
        return list(dict.fromkeys(map(self.column_of, self.features)))


class Split(Settings):
    """Random shares of the `train` files to hold out."""

    valid: Probability | None = None
    test: Probability | None = None
    seed: NonNegativeInt = 0


def _as_names(value: Any) -> Any:
    return [
        str(name) if isinstance(name, Path) else name
        for name in (value if isinstance(value, list | tuple) else [value])
    ]


Files = Annotated[tuple[str, ...], BeforeValidator(_as_names), Field(min_length=1)]


class DataConfig(Settings):
    """The `data` section. What it leaves out comes from the preset, then from the defaults of `Source`."""

    preset: Literal["criteo", "avazu", "libfm"] | None = None
    root: LocalPath = Path()
    train: Files
    valid: Files | None = None
    test: Files | None = None
    split: Split = Split()
    encoding: str | None = None
    label: str | None = None
    columns: tuple[str, ...] | None = None
    features: dict[str, Feature | None] = Field(default_factory=dict)
    min_count: PositiveInt | None = None
    cache: LocalPath = Path("~/.cache/ctrdist")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(error) from None

    @model_validator(mode="after")
    def _splits_agree(self) -> Self:
        for name in ("valid", "test"):
            if getattr(self, name) and getattr(self.split, name):
                raise ValueError(f"give {name} files or split.{name}, not both")
        if sum(self.held_out.values()) >= 1:
            raise ValueError("split.valid and split.test leave no rows to train on")
        return self

    @property
    def held_out(self) -> dict[str, float]:
        """The share of the `train` files that each other split takes."""
        defaults = {"valid": 0.0 if self.valid else 0.1, "test": 0.0 if self.valid or self.test else 0.1}
        shares = defaults | self.split.model_dump(exclude={"seed"}, exclude_none=True)
        return {name: share for name, share in shares.items() if share}
