from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from ctrdist.layers import Dropout, Embedded, Linear, Logits
from ctrdist.layers.refinement import Sizes
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class MaskBlock(nn.Module):
    """relu(LN(W (mask * x))), with the mask made from the row's embeddings by two layers."""

    def __init__(self, embedded: int, inputs: int, units: int, expansion: float, dropout: float) -> None:
        super().__init__()
        wide = max(round(inputs * expansion), 1)
        # The identity keeps the numbers under which the weights are saved.
        self.mask = nn.Sequential(Linear(embedded, wide, rectifies=True), nn.Identity(), Linear(wide, inputs))
        self.linear, self.norm = Linear(inputs, units, bias=False), nn.LayerNorm(units)
        self.dropout = Dropout(dropout, units)

    def forward(self, embedded: Tensor, x: Tensor) -> Tensor:
        return self.dropout(self.norm(self.linear(self.mask(embedded) * x)).relu())


class MaskNet(Tower):
    """Blocks that mask their input afresh for each row, in series or parallel (Wang et al., DLP-KDD 2021)."""

    class Config(DeepConfig):
        structure: Literal["serial", "parallel"] = "serial"
        blocks: Sizes = (400, 400, 400)
        hidden: tuple[PositiveInt, ...] = ()
        expansion: PositiveFloat = 1.0
        embedding_norm: bool = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        width, self.serial = len(fields) * config.embedding_dim, config.structure == "serial"
        # Layer norm with a scale and a shift for each field is group norm.
        self.norm = nn.GroupNorm(len(fields), width) if config.embedding_norm else nn.Identity()
        inputs = [width, *config.blocks[:-1]] if self.serial else [width] * len(config.blocks)
        self.blocks = nn.ModuleList(
            MaskBlock(width, size, units, config.expansion, config.dropout)
            for size, units in zip(inputs, config.blocks, strict=True)
        )
        self.mlp = config.mlp(config.blocks[-1] if self.serial else sum(config.blocks))
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        flat = x.vectors.flatten(1)
        hidden = self.norm(flat)
        if not self.serial:
            return self.logits(self.mlp(torch.cat([block(flat, hidden) for block in self.blocks], 1)))
        for block in self.blocks:
            hidden = block(flat, hidden)
        return self.logits(self.mlp(hidden))
