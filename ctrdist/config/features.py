"""Settings that say how a column becomes a field."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_serializer, model_validator

from ctrdist.config.base import Settings, Text

MAX_LIST_LENGTH = 100_000

FeatureType = Literal[
    "categorical",
    "numeric",
    "log_buckets",
    "quantile_buckets",
    "hour",
    "weekday",
    "weekend",
    "list",
    "sequence",
    "history",
    "vector",
    "interest",
    "match",
    "rated",
    "popularity",
    "reviews",
]
FROM_LOG = ("interest", "match", "rated", "popularity", "reviews")
"""The types that a row gets from the training log, by its user and item, and not from a column of its own."""

_COUNTED = {"min_count", "max_size"}
_IDS = _COUNTED | {"hash_buckets", "table"}
_OPTIONS: dict[str, set[str]] = {
    "categorical": _IDS,
    "numeric": set(),
    "log_buckets": {"min_count"},
    "quantile_buckets": {"buckets"},
    **{part: {"min_count", "format"} for part in ("hour", "weekday", "weekend")},
    "list": _IDS | {"separator", "max_length", "weighted", "weights", "pooling"},
    "sequence": _IDS | {"separator", "max_length"},
    "history": _IDS | {"max_length", "user", "time", "format", "events"},
    "vector": {"size", "separator"},
    "interest": {"of", "preferences", "max_length"},
    "match": set(),
    "rated": {"max_length"},
    "popularity": set(),
    "reviews": _COUNTED | {"heading", "max_length", "review_length", "size", "vectors", "stop_words"},
}
_KEPT_LENGTHS = {"list": MAX_LIST_LENGTH, "interest": 1000, "rated": 200, "reviews": 300}
_REQUIRED = {"history": ("user", "time"), "vector": ("size",), "interest": ("of",)}
_RIVALS = [
    *((counted, other) for counted in sorted(_COUNTED) for other in ("hash_buckets", "table")),
    ("hash_buckets", "table"),
    ("weighted", "weights"),
    ("size", "vectors"),
]


class Feature(Settings):
    """How one column becomes a field. A bare type, as in `user: categorical`, is enough."""

    type: FeatureType = "categorical"
    column: str | None = None
    group: str | None = None
    min_count: PositiveInt | None = None
    max_size: PositiveInt | None = None
    hash_buckets: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    table: str | None = None
    buckets: Annotated[int, Field(ge=2, le=10_000)] = 32
    format: str | None = None
    separator: Text = "|"
    max_length: Annotated[int, Field(ge=1, le=MAX_LIST_LENGTH)] | None = None
    weighted: bool = False
    weights: str | None = None
    pooling: Literal["mean", "sum"] = "mean"
    user: str | None = None
    time: str | None = None
    events: Literal["positive", "all"] = "positive"
    size: Annotated[int, Field(ge=1, le=MAX_LIST_LENGTH)] | None = None
    of: str | None = None
    preferences: str | None = None
    heading: str | None = None
    review_length: PositiveInt = 100
    vectors: str | None = None
    stop_words: tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        given = set(self._given()) - {"type", "group"}
        if self.type == "reviews" or not self.from_log:
            given.discard("column")
        if stray := sorted(given - _OPTIONS[self.type]):
            raise ValueError(f"{stray[0]} does not apply to a feature of type {self.type}")
        if missing := [option for option in _REQUIRED.get(self.type, ()) if option not in given]:
            raise ValueError(f"a feature of type {self.type} needs {' and '.join(missing)}")
        for rivals in _RIVALS:
            if given.issuperset(rivals):
                raise ValueError(f"give only one of {' and '.join(rivals)}")
        return self

    @model_serializer
    def _given(self) -> dict[str, Any]:
        fields = type(self).model_fields
        return {name: value for name, value in self if name == "type" or value != fields[name].default}

    @property
    def from_log(self) -> bool:
        return self.type in FROM_LOG

    @property
    def holds_ids(self) -> bool:
        return "table" in _OPTIONS[self.type]

    @property
    def has_vocabulary(self) -> bool:
        return "min_count" in _OPTIONS[self.type] and not (self.table or self.hash_buckets)

    @property
    def reads_number(self) -> bool:
        return self.type in ("numeric", "log_buckets", "quantile_buckets")

    @property
    def reads_time(self) -> bool:
        return self.type in ("hour", "weekday", "weekend")

    @property
    def kept_length(self) -> int:
        """Ordered features are padded to this length, so theirs is short unless given."""
        return self.max_length or _KEPT_LENGTHS.get(self.type, 50)
