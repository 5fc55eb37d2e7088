from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded, Logits, MatrixCross
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class DCNv2(Tower):
    """A cross network of matrices, beside or beneath an MLP (Wang et al., WWW 2021)."""

    class Config(DeepConfig):
        cross_layers: PositiveInt = 3
        rank: PositiveInt | None = None
        structure: Literal["parallel", "stacked"] = "parallel"

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        width = len(fields) * config.embedding_dim
        self.stacked = config.structure == "stacked"
        self.cross = MatrixCross(width, config.cross_layers, config.rank)
        self.mlp = config.mlp(width)
        self.logits = Logits(self.mlp.width + (0 if self.stacked else width), outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        flat = x.vectors.flatten(1)
        crossed = self.cross(flat)
        return self.logits(self.mlp(crossed)) if self.stacked else self.logits(crossed, self.mlp(flat))
