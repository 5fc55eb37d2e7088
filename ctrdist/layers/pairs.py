"""Products of every pair of fields i < j, in the order (0, 1), (0, 2), ... (1, 2), ..."""

import torch
from torch import Tensor, nn

from ctrdist.layers.inner_products import InnerProducts
from ctrdist.layers.operators import can_fuse, product_type


class Pairs(nn.Module):
    """Each pair's element-wise or inner product."""

    first: Tensor
    second: Tensor

    def __init__(self, fields: int) -> None:
        super().__init__()
        self.fields, self.count = fields, fields * (fields - 1) // 2
        first, second = torch.triu_indices(fields, fields, 1)
        self.register_buffer("first", first.clone(), persistent=False)
        self.register_buffer("second", second.clone(), persistent=False)

    def of(self, matrices: Tensor) -> Tensor:
        """The entries above the diagonal, from (batch, fields, fields) to (batch, pairs)."""
        return matrices.flatten(1).gather(1, (self.first * self.fields + self.second).expand(matrices.shape[0], -1))

    def inner(self, vectors: Tensor) -> Tensor:
        """<v_i, v_j>, from (batch, fields, dim) to (batch, pairs)."""
        if can_fuse(vectors):
            return InnerProducts.apply(vectors, product_type(vectors))
        return self.of(vectors @ vectors.transpose(1, 2))

    def sides(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """v_i and v_j, each (pairs, dim, batch). With the batch last, copies and products run along memory."""
        columns = vectors.permute(1, 2, 0).contiguous()
        return columns.index_select(0, self.first), columns.index_select(0, self.second)


class FieldMatrices(nn.Module):
    """A dim x dim matrix M_ij for each pair, as in FmFM and FiBiNET. Each starts as the identity."""

    def __init__(self, fields: int, dim: int) -> None:
        super().__init__()
        self.pairs = Pairs(fields)
        self.matrices = nn.Parameter(torch.eye(dim).repeat(self.pairs.count, 1, 1))

    def per_pair(self, vectors: Tensor) -> Tensor:
        """(v_i M_ij) * v_j, from (batch, fields, dim) to (batch, pairs, dim)."""
        first, second = self.pairs.sides(vectors)
        mapped = self.matrices.transpose(1, 2) @ first
        return (mapped * second.to(mapped.dtype)).permute(2, 0, 1)

    def per_field(self, vectors: Tensor) -> Tensor:
        """The same summed over i, as (batch, fields, dim), from one product with a block-triangular matrix."""
        _, fields, dim = vectors.shape
        blocks = self.matrices.new_zeros(fields, fields, dim, dim)
        blocks = blocks.index_put((self.pairs.first, self.pairs.second), self.matrices)
        return (vectors.flatten(1) @ blocks.transpose(1, 2).reshape(fields * dim, -1)).view_as(vectors) * vectors
