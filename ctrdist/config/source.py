"""Settings that say how files are read, and what their columns mean."""

import codecs
from typing import Literal, Self

from pydantic import PositiveInt, field_validator, model_validator

from ctrdist.config.base import Settings, Text
from ctrdist.config.features import Feature

FileFormat = Literal["delimited", "jsonl", "parquet", "libsvm", "libffm"]


class Layout(Settings):
    """How a file is written. What is None is found from the file's name or its first rows."""

    format: FileFormat = "delimited"
    encoding: str = "utf-8"
    separator: Text | None = None
    quotes: bool = True
    columns: tuple[str, ...] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)  # refuses codecs that are not for text, too
        except LookupError as error:
            raise ValueError(error) from None
        return codecs.lookup(name).name.removesuffix("-sig")

    @field_validator("separator")
    @classmethod
    def _usable_separator(cls, separator: str | None) -> str | None:
        if separator and set(separator) & set('"\r\n'):
            raise ValueError("a separator cannot hold a quote or a line break")
        return "\t" if separator == r"\t" else separator


class Reading(Layout):
    """The settings that may differ between the files that a model trained on and those that it scores."""

    skip_bad_rows: bool = False


class Meaning(Reading):
    """How the label is read."""

    label: str
    label_threshold: float | None = None
    label_values: tuple[str, str] | None = None
    drop_labels: tuple[str, ...] = ()
    weight: str | None = None
    min_count: PositiveInt = 2

    @model_validator(mode="after")
    def _one_rule_for_the_label(self) -> Self:
        if self.label_values and self.label_threshold is not None:
            raise ValueError("give only one of label_threshold and label_values")
        return self


class JoinedFeatures(Settings):
    """The features that a side file supplies, to rows that hold its key in the column `key`."""

    key: str
    features: tuple[str, ...]


class Source(Meaning):
    """All that is needed to read a data set's files and turn their columns into fields."""

    features: dict[str, Feature]
    joined: dict[str, JoinedFeatures] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _features_agree(self) -> Self:
        if not self.features:
            raise ValueError("features is empty; list the columns to learn from, name a preset, or run ctrdist init")
        for name, feature in self.features.items():
            if self.label.casefold() in (column.casefold() for column in self.columns_of(name)):
                raise ValueError(f"the label {self.label} cannot also be a feature")
            owner = self.features.get(feature.table or "")
            if feature.table and not (owner and owner.holds_ids and owner.table is None):
                raise ValueError(f"features.{name}.table must name a feature that has a table of ids of its own")
        return self

    def column_of(self, feature: str) -> str:
        return self.features[feature].column or feature

    def columns_of(self, feature: str) -> list[str]:
        """The feature's column, and that of its weights if it has one."""
        return [self.column_of(feature), *filter(None, [self.features[feature].weights])]

    def table_of(self, feature: str) -> str:
        return self.features[feature].table or feature

    @property
    def histories(self) -> dict[str, Feature]:
        return {name: feature for name, feature in self.features.items() if feature.type == "history"}
