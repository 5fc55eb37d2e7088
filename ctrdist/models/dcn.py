from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded, Logits, VectorCross
from ctrdist.layers.dense import unrounded_linear
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class DCN(Tower):
    """A cross network of vectors beside an MLP (Wang et al., ADKDD 2017)."""

    class Config(DeepConfig):
        cross_layers: PositiveInt = 3

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        width = len(fields) * config.embedding_dim
        self.cross = VectorCross(width, config.cross_layers)
        self.mlp = config.mlp(width)
        self.logits = Logits(width + self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        flat = x.vectors.flatten(1)
        of_cross, of_mlp = self.logits.weight.split([flat.shape[1], self.mlp.width], 1)
        return self.cross(flat, of_cross) + unrounded_linear(self.mlp(flat), of_mlp)
