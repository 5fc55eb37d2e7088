"""What the encoded data holds, and what a model asks of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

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

    @property
    def single(self) -> bool:
        return self.kind in ("id", "number")

    @property
    def ragged(self) -> bool:
        return self.kind in ("list", "sequence")


class Schema(BaseModel, frozen=True):
    """The fields of a data set, and the number of rows in each table."""

    fields: tuple[Field, ...]
    tables: dict[str, int]

    @property
    def single(self) -> tuple[Field, ...]:
        """The fields with one id a row, in the order of the store's `ids` matrix."""
        return tuple(field for field in self.fields if field.single)


@dataclass(frozen=True)
class Fields:
    """A tower's inputs. Length and iteration cover the pooled fields, in the order of `Embedded.vectors`."""

    pooled: tuple[Field, ...]
    sequences: tuple[Field, ...] = ()

    @classmethod
    def of(cls, schema: Schema, *, keep_sequences: bool) -> "Fields":
        kept = tuple(field for field in schema.fields if keep_sequences and field.kind == "sequence")
        others = tuple(field for field in schema.fields if not field.single and field not in kept)
        return cls(schema.single + others, kept)

    def __len__(self) -> int:
        return len(self.pooled)

    def __iter__(self) -> Iterator[Field]:
        return iter(self.pooled)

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
