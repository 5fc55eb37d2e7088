"""What a tower receives."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from ctrdist.layers.interactions import pairwise_vector


def chosen(vectors: Tensor, positions: list[int]) -> Tensor:
    """`vectors[:, positions]`, which would make the host wait for a GPU, and whose backward pass is slow."""
    first = positions[0] if positions else 0
    if positions == list(range(first, first + len(positions))):
        return vectors[:, first : first + len(positions)].contiguous()
    fields = vectors.unbind(1)
    return torch.stack([fields[position] for position in positions], 1)


@dataclass(frozen=True)
class Sequence:
    """An ordered history, oldest first and padded with zero vectors at the end."""

    vectors: Tensor
    """(batch, max_length, vectors per id * dim)"""
    mask: Tensor
    """(batch, max_length), true where there is an id."""


@dataclass(frozen=True)
class Document:
    """Users' or items' reviews as word vectors, padded with zeros. Many rows of a batch may share one."""

    vectors: Tensor
    """The words; or if there are `slots`, (distinct words, word size)."""
    mask: Tensor
    """(documents, longest), true where there is a word."""
    index: Tensor | None = None
    slots: Tensor | None = None
    """(documents, longest): each word's place in `vectors`."""

    @property
    def words(self) -> Tensor:
        """(documents, longest, word size)"""
        return self.vectors if self.slots is None else functional.embedding(self.slots, self.vectors)

    def for_rows(self, values: Tensor) -> Tensor:
        """From a value for each document to one for each row of the batch."""
        return values if self.index is None else values.index_select(0, self.index)


@dataclass(frozen=True)
class Embedded:
    """A batch after lookup, in float32. Lists are pooled and vectors projected, to the shape of one id."""

    vector_sets: Tensor
    """(batch, fields, vectors per id, dim)"""
    weights: Tensor
    """(batch, fields, outputs): first-order weights. The last size is 0 unless the tower asks for them."""
    sequences: dict[str, Sequence] = field(default_factory=dict)
    groups: dict[str, list[int]] = field(default_factory=dict)
    products: Tensor = field(default_factory=lambda: torch.empty(0))
    """(batch, pairs), for a field-aware tower: each pair's <v_ij, v_ji>. `vectors` is then each field's v_ii."""
    values: dict[str, Tensor] = field(default_factory=dict)
    """(batch,): the plain numbers of the features of type `match` and `popularity`, by type."""
    documents: dict[str, Document] = field(default_factory=dict)
    sides: tuple[Tensor, Tensor] | None = None
    """In place of the vectors and weights, for `fields_by_side`: (users, fields, dim) and (batch, fields, dim)."""
    _pairwise: Tensor | None = field(default=None, init=False)  # so `replace` drops it, and it cannot go stale

    def knowing(self, pairwise: Tensor | None) -> "Embedded":
        """For a lookup that took `pairwise` on its way."""
        object.__setattr__(self, "_pairwise", pairwise)
        return self

    @property
    def vectors(self) -> Tensor:
        """(batch, fields, dim): each field's first vector."""
        # Indexing would copy the gradient, even with one vector an id.
        return self.vector_sets.squeeze(2) if self.vector_sets.shape[2] == 1 else self.vector_sets[:, :, 0]

    @property
    def pairwise(self) -> Tensor:
        """(batch, dim): the sum over pairs of fields i < j of v_i * v_j."""
        return pairwise_vector(self.vectors) if self._pairwise is None else self._pairwise

    @property
    def second_order(self) -> Tensor:
        """(batch, 1): the factorization machine's term."""
        return self.pairwise.sum(1, keepdim=True)

    @property
    def first_order(self) -> Tensor:
        """(batch, outputs)"""
        return self.weights.sum(1)

    def group(self, name: str) -> Tensor:
        """(batch, fields in the group, dim)"""
        return chosen(self.vectors, self.groups[name])
