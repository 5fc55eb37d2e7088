from torch import Tensor

from ctrdist.layers import Embedded, Logits
from ctrdist.layers.compression import CompressedInteractions
from ctrdist.layers.refinement import Sizes
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class XDeepFM(Tower):
    """A compressed interaction network beside an MLP and first-order weights (Lian et al., KDD 2018)."""

    class Config(DeepConfig):
        maps: Sizes = (32, 32)

    first_order = takes_rounded = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.interactions = CompressedInteractions(len(fields), config.maps)
        self.mlp = config.mlp(len(fields) * config.embedding_dim)
        self.logits = Logits(sum(config.maps) + self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return x.first_order + self.logits(self.interactions(x.vectors), self.mlp(x.vectors.flatten(1)))
