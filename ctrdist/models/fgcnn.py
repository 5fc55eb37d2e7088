import torch
from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded, FeatureGeneration, Logits, Pairs
from ctrdist.layers.refinement import Sizes
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class FGCNN(Tower):
    """A PNN over the fields and new ones, which a CNN generates from a second embedding (Liu et al., WWW 2019)."""

    class Config(DeepConfig):
        maps: Sizes = (6, 8)
        kernel_height: PositiveInt = 7
        pool_height: PositiveInt = 2
        new_maps: PositiveInt = 1

    takes_rounded = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        shape = config.maps, config.kernel_height, config.pool_height, config.new_maps
        self.generation = FeatureGeneration(len(fields), config.embedding_dim, *shape)
        self.pairs = Pairs(len(fields) + self.generation.count)
        self.mlp = config.mlp(self.pairs.fields * config.embedding_dim + self.pairs.count)
        self.logits = Logits(self.mlp.width, outputs)

    @classmethod
    def vectors_per_id(cls, config: Config, fields: Fields) -> int:
        return 2

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, 2, dim) to logits (batch, outputs)."""
        raw, source = x.vector_sets.unbind(2)
        vectors = torch.cat([raw, self.generation(source.contiguous())], 1)
        return self.logits(self.mlp(torch.cat([vectors.flatten(1), self.pairs.inner(vectors)], 1)))
