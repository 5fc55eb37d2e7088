"""Settings that say how files are read, and what their columns mean."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from ctrdist.config.base import Settings, Text
from ctrdist.config.features import FROM_LOG, Feature

FileFormat = Literal["delimited", "jsonl", "parquet", "libsvm", "libffm"]
Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")
MOST_LABELS = 64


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
    """How the label is read, and which columns say who acted on what."""

    label: str
    other_labels: Annotated[tuple[str, ...], Field(max_length=MOST_LABELS - 1)] = ()
    label_threshold: float | None = None
    label_values: tuple[str, str] | None = None
    scale: tuple[float, float] | None = None
    drop_labels: tuple[str, ...] = ()
    weight: str | None = None
    min_count: PositiveInt = 2
    user: str | None = None
    item: str | None = None
    time: str | None = None
    time_format: str | None = None
    title: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_list_of_labels(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("label"), list | tuple) and values["label"]):
            return values
        return values | {"label": values["label"][0], "other_labels": values["label"][1:]}

    @property
    def labels(self) -> tuple[str, ...]:
        return self.label, *self.other_labels

    @model_validator(mode="after")
    def _labels_agree(self) -> Self:
        if len({label.casefold() for label in self.labels}) < len(self.labels):
            raise ValueError("a label is listed twice")
        if self.other_labels and self.scale:
            raise ValueError("several labels must each be a yes or a no, and scale says that they are ratings")
        return self

    @model_validator(mode="after")
    def _one_rule_for_the_label(self) -> Self:
        rules = [rule for rule in ("label_threshold", "label_values", "scale") if getattr(self, rule) is not None]
        if len(rules) > 1:
            raise ValueError(f"give only one of {' and '.join(rules)}")
        if self.scale and not -1e9 <= self.scale[0] <= self.scale[1] <= 1e9:
            raise ValueError("scale must be the lowest rating and the highest, as in [1, 5], within a billion of 0")
        return self

    @model_validator(mode="after")
    def _roles_agree(self) -> Self:
        for key, needed in [
            ("user", "item"),
            *((key, "user") for key in ("item", "time", "title")),
            ("time_format", "time"),
        ]:
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"{key} needs {needed}")
        if self.user and len({self.user, self.item, self.label}) < 3:
            raise ValueError("user, item and label must be three different columns")
        return self

    def is_positive(self, labels: Any) -> Any:
        """Marks the clicks or, of ratings, those in the upper half of the scale."""
        return labels > sum(self.scale) / 2 if self.scale else labels == 1


class JoinedFeatures(Settings):
    """The features that a side file supplies, to rows that hold its key in the column `key`."""

    key: str
    features: tuple[str, ...]
    has_titles: bool = False


class Source(Meaning):
    """All that is needed to read a data set's files and turn their columns into fields."""

    features: dict[str, Feature]
    joined: dict[str, JoinedFeatures] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _features_agree(self) -> Self:
        if not self.features:
            raise ValueError("features is empty; list the columns to learn from, name a preset, or run ctrdist init")
        for name, feature in self.features.items():
            columns = [column.casefold() for column in self.columns_of(name)]
            for label in (label for label in self.labels if label.casefold() in columns):
                raise ValueError(f"the label {label} cannot also be a feature")
            owner = self.features.get(feature.table or "")
            if feature.table and not (owner and owner.holds_ids and owner.table is None):
                raise ValueError(f"features.{name}.table must name a feature that has a table of ids of its own")
        return self

    @model_validator(mode="after")
    def _log_features_agree(self) -> Self:
        for kind in FROM_LOG:
            names = [name for name, feature in self.features.items() if feature.type == kind]
            if names and not self.user:
                raise ValueError(
                    f"features.{names[0]} comes from each user's actions, so name the columns user and item"
                )
            if len(names) > 1:
                raise ValueError(f"only one feature can have the type {kind}, not {' and '.join(names)}")
        if (name := self.named("interest")) is None:
            if match := self.named("match"):
                raise ValueError(f"features.{match} needs a feature of type interest")
            return self
        interest = self.features[name]
        categories, preferences = (self.features.get(each or "") for each in (interest.of, interest.preferences))
        if not (categories and categories.type in ("list", "categorical")):
            raise ValueError(f"features.{name}.of must name a list or categorical feature, such as the items' genres")
        shared = preferences and self.table_of(str(interest.preferences)) == self.table_of(str(interest.of))
        if interest.preferences and not (preferences and shared and preferences.type in ("list", "categorical")):
            raise ValueError(f"features.{name}.preferences must name a list feature with table: {interest.of}")
        return self

    def named(self, kind: str) -> str | None:
        """The feature of one of the types that come from the log."""
        return next((name for name, feature in self.features.items() if feature.type == kind), None)

    @property
    def in_rows(self) -> list[str]:
        """The features that every row brings with it, in its own columns or through a side file."""
        return [name for name, feature in self.features.items() if not feature.from_log]

    def side_of(self, name: str) -> Side | None:
        """Whether a feature changes with the item that is ranked, or stays with the user. None if nothing says."""
        feature, sides = self.features[name], {self.user: SIDES[0], self.item: SIDES[1]}
        if feature.from_log:
            return "item" if feature.type in ("match", "popularity") else "user"
        keys = [join.key for join in self.joined.values() if name in join.features]
        if side := sides.get(feature.user or (keys[0] if keys else self.column_of(name))):
            return side
        if feature.group or feature.reads_time or feature.type in ("sequence", "history"):
            return "item" if feature.group == "item" else "user"
        return None

    def column_of(self, feature: str) -> str:
        return self.features[feature].column or feature

    def columns_of(self, feature: str) -> list[str]:
        """The feature's column, and that of its weights or headings if it has one."""
        options = self.features[feature]
        if options.from_log and options.type != "reviews":
            return []
        return [self.column_of(feature), *filter(None, [options.weights, options.heading])]

    def table_of(self, feature: str) -> str:
        return self.features[feature].table or feature

    @property
    def histories(self) -> dict[str, Feature]:
        return {name: feature for name, feature in self.features.items() if feature.type == "history"}
