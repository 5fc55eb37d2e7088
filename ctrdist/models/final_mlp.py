from typing import Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ctrdist.layers import MLP, Embedded, Logits, chosen
from ctrdist.layers.refinement import Sizes
from ctrdist.models.tower import DeepConfig, Tower, positions_of
from ctrdist.schema import Fields


class _Gate(nn.Module):
    """Scales each input by 0 to 2, by an MLP over some fields or, without any, over a learnt vector."""

    def __init__(self, context: list[int], hidden: tuple[int, ...], fields: int, dim: int) -> None:
        super().__init__()
        self.context = context
        self.constant = None if context else nn.Parameter(torch.zeros(1, dim))
        self.mlp = MLP(max(len(context), 1) * dim, hidden)
        self.scales = nn.Linear(self.mlp.width, fields * dim)

    def forward(self, vectors: Tensor) -> Tensor:
        given = chosen(vectors, self.context).flatten(1) if self.constant is None else self.constant
        return vectors.flatten(1) * (2 * self.scales(self.mlp(given)).sigmoid())


class FinalMLP(Tower):
    """Two MLPs over differently gated embeddings, fused bilinearly in several heads (Mao et al., AAAI 2023)."""

    class Config(DeepConfig):
        hidden: Sizes = (400, 400, 400)
        second_hidden: Sizes = (400,)
        context: tuple[str, ...] = ()
        second_context: tuple[str, ...] = ()
        gate_hidden: tuple[PositiveInt, ...] = (64,)
        heads: PositiveInt = 4

        @model_validator(mode="after")
        def _heads_fit(self) -> Self:
            if self.hidden[-1] % self.heads or self.second_hidden[-1] % self.heads:
                raise ValueError("heads must divide the last of hidden and the last of second_hidden")
            return self

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        count, dim = len(fields), config.embedding_dim
        self.gate, self.second_gate = (
            _Gate(positions_of(getattr(config, key), fields, key), config.gate_hidden, count, dim)
            for key in ("context", "second_context")
        )
        self.mlp, self.second_mlp = config.mlp(count * dim), config.mlp(count * dim, hidden=config.second_hidden)
        self.logits = Logits(self.mlp.width + self.second_mlp.width, outputs)
        first, second = self.mlp.width // config.heads, self.second_mlp.width // config.heads
        self.bilinear = nn.Parameter(torch.randn(config.heads, first, outputs, second) / self.mlp.width)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        first, second = self.mlp(self.gate(x.vectors)), self.second_mlp(self.second_gate(x.vectors))
        heads, _, outputs, _ = self.bilinear.shape
        left, right = (part.unflatten(1, (heads, -1)).transpose(0, 1) for part in (first, second))
        products = (left @ self.bilinear.flatten(2)).unflatten(2, (outputs, -1)) * right.unsqueeze(2)
        return self.logits(first, second) + products.sum(3, dtype=self.bilinear.dtype).sum(0)
