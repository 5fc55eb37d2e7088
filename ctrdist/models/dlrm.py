from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ctrdist.layers import MLP, Embedded, Logits, MatrixCross, Pairs, chosen
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class DLRM(Tower):
    """A bottom MLP for numbers, inner products or a DCNv2 cross network, and a top MLP (Naumov et al., 2019).

    Numeric and vector fields go through the bottom MLP, which makes one more vector of them. Without such
    fields it is a learnt constant: with only products of ids' vectors, which start near zero, nothing would be learnt.
    """

    class Config(DeepConfig):
        bottom_hidden: tuple[PositiveInt, ...] = (512, 256)
        interaction: Literal["dot", "dcn_v2"] = "dot"
        cross_layers: PositiveInt = 3
        rank: PositiveInt | None = None

        @model_validator(mode="after")
        def _options_apply(self) -> Self:
            if self.interaction == "dot" and self.model_dump(include={"cross_layers", "rank"}, exclude_defaults=True):
                raise ValueError("cross_layers and rank need interaction: dcn_v2")
            return self

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        dim = config.embedding_dim
        self.dense = [position for position, field in enumerate(fields) if field.kind in ("number", "vector")]
        self.sparse = [position for position in range(len(fields)) if position not in self.dense]
        self.bottom = MLP(len(self.dense) * dim, (*config.bottom_hidden, dim)) if self.dense else None
        self.constant = nn.Parameter(torch.ones(1, dim), requires_grad=not self.dense)
        self.pairs = Pairs(len(self.sparse) + 1)
        width, self.cross = dim + self.pairs.count, None
        if config.interaction == "dcn_v2":
            width = self.pairs.fields * dim
            self.cross = MatrixCross(width, config.cross_layers, config.rank)
        self.top = config.mlp(width)
        self.logits = Logits(self.top.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        bottom, sparse = self.constant.expand(x.vectors.shape[0], -1), x.vectors
        if self.bottom is not None:
            bottom, sparse = self.bottom(chosen(x.vectors, self.dense).flatten(1)), chosen(x.vectors, self.sparse)
        vectors = torch.cat([bottom.unsqueeze(1), sparse], 1)
        if self.cross is not None:
            return self.logits(self.top(self.cross(vectors.flatten(1))))
        products = self.pairs.inner(vectors)
        return self.logits(self.top(torch.cat([bottom.to(products.dtype), products], 1)))
