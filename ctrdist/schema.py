"""What the encoded data holds, and what a model asks of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

MODEL_FORMAT = 1
MAX_GRADES = 101

FieldKind = Literal["id", "number", "list", "sequence", "vector"]


class Field(BaseModel, frozen=True):
    """One input of a model. Fields that name the same `table` share its rows."""

    name: str
    kind: FieldKind
    table: str
    group: str | None = None
    max_length: int = 1
    weighted: bool = False
    """Whether each of a list's ids comes with a factor, and they are then summed, not averaged."""
    side: Literal["user", "item"] | None = None
    """Whether it stays with the user or changes with the item, if the data names both."""
    role: Literal["key", "interest", "match", "rated", "popularity"] | None = None
    """`key` is the user's or the item's own id. The others come from the training log."""

    @property
    def single(self) -> bool:
        return self.kind in ("id", "number")

    @property
    def ragged(self) -> bool:
        return self.kind in ("list", "sequence")

    @property
    def plain_list(self) -> bool:
        return self.kind == "list" and not self.weighted


class Ratings(BaseModel, frozen=True):
    """The training rows' ratings."""

    low: float
    high: float
    mean: float
    deviation: float
    grades: tuple[float, ...]
    """Each rating that occurs, ascending; or none, if they are too many to be classes."""
    counts: tuple[int, ...]

    def worth(self, ratings: Any) -> Any:
        """What a rating adds to a ranking, an unseen item adding 0: from 0.2 for the lowest to 1 for the highest."""
        return 1 - 0.8 * (self.high - ratings) / ((self.high - self.low) or 1)


class Text(BaseModel, frozen=True):
    """The shape of a user's or an item's document."""

    max_length: int
    word_size: int


class Schema(BaseModel, frozen=True):
    """The fields of a data set, and the number of rows in each table."""

    fields: tuple[Field, ...]
    tables: dict[str, int]
    ratings: Ratings | None = None
    text: Text | None = None
    items: int | None = None
    """How many there are to rank, if the data names its users and items."""
    labels: tuple[str, ...] = ()
    """Their names, if there are several."""

    @property
    def single(self) -> tuple[Field, ...]:
        """The fields with one id a row, in the order of the store's `ids` matrix."""
        return tuple(field for field in self.fields if field.single)


@dataclass(frozen=True)
class Fields:
    """A tower's inputs. Length and iteration cover the pooled fields, in the order of `Embedded.vectors`."""

    pooled: tuple[Field, ...]
    sequences: tuple[Field, ...] = ()
    text: Text | None = None

    @classmethod
    def of(cls, schema: Schema, *, keep_sequences: bool) -> "Fields":
        kept = tuple(field for field in schema.fields if keep_sequences and field.kind == "sequence")
        others = tuple(field for field in schema.fields if not field.single and field not in kept)
        return cls(schema.single + others, kept, schema.text)

    def __len__(self) -> int:
        return len(self.pooled)

    def __iter__(self) -> Iterator[Field]:
        return iter(self.pooled)

    def where(self, **wanted: str) -> list[int]:
        """The positions of the fields with these attributes, as in `where(side="user")`."""
        return [n for n, field in enumerate(self.pooled) if all(getattr(field, k) == v for k, v in wanted.items())]

    @property
    def groups(self) -> dict[str, list[int]]:
        """The positions of each named group's fields."""
        positions: dict[str, list[int]] = {}
        for position, field in enumerate(self.pooled):
            if field.group is not None:
                positions.setdefault(field.group, []).append(position)
        return positions


@dataclass(frozen=True)
class RowShape:
    """What a table row holds: `vectors` vectors of `dim` numbers, then `weights` first-order weights."""

    vectors: int
    dim: int
    weights: int

    @property
    def width(self) -> int:
        return self.vectors * self.dim + self.weights
