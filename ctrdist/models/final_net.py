from typing import Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ctrdist.layers import Activation, Embedded, Logits
from ctrdist.layers.refinement import Sizes
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class FactorizedLinear(nn.Module):
    """h = W x + b, and beside it h * (W' x + b'): a layer of second degree."""

    def __init__(self, inputs: int, units: int, _bias: bool) -> None:
        super().__init__()
        # Under a product, a bias is not cancelled by batch norm.
        self.linear, self.factor = nn.Linear(inputs, units // 2), nn.Linear(inputs, units // 2)
        for layer in self.linear, self.factor:
            nn.init.zeros_(layer.bias)  # beside tiny embeddings, any bias would make the product linear

    def forward(self, x: Tensor) -> Tensor:
        linear = self.linear(x)
        return torch.cat([linear, linear * self.factor(x)], 1)


class FinalNet(Tower):
    """Two blocks of factorized layers, each distilled from their mean (Zhu et al., SIGIR 2023)."""

    class Config(DeepConfig):
        hidden: Sizes = (400, 400)
        second_hidden: tuple[PositiveInt, ...] = (400,)
        batch_norm: bool = True
        activation: Activation = "none"
        field_gate: bool = False

        @model_validator(mode="after")
        def _units_halve(self) -> Self:
            if any(units % 2 for units in (*self.hidden, *self.second_hidden)):
                raise ValueError("hidden and second_hidden must be even, since half of a layer's units are products")
            return self

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        width = len(fields) * config.embedding_dim
        self.gate = nn.Linear(len(fields), len(fields)) if config.field_gate else None
        if self.gate is not None:
            nn.init.zeros_(self.gate.weight)
            nn.init.ones_(self.gate.bias)
        self.blocks = nn.ModuleList()
        for inputs, hidden in (width * (1 + config.field_gate), config.hidden), (width, config.second_hidden):
            if hidden:
                block = config.mlp(inputs, hidden=hidden, linear=FactorizedLinear)
                self.blocks.append(nn.Sequential(block, Logits(block.width, outputs)))

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (blocks, batch, outputs)."""
        flat = gated = x.vectors.flatten(1)
        if self.gate is not None:
            gated = torch.cat([flat, (x.vectors * self.gate(x.vectors.mT).mT).flatten(1)], 1)
        return torch.stack([block(given) for block, given in zip(self.blocks, (gated, flat), strict=False)])
