from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded, FieldMatrices, Logits, SqueezeExcitation
from ctrdist.layers.bilinear import joined_pairs
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class FiBiNET(Tower):
    """An MLP over bilinear pairs, before and after SENET weighs the fields (Huang et al., RecSys 2019)."""

    class Config(DeepConfig):
        reduction: PositiveInt = 3

    first_order = True
    fewest_fields = 2

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.senet = SqueezeExcitation(len(fields), config.reduction)
        self.plain, self.excited = (FieldMatrices(len(fields), config.embedding_dim) for _ in range(2))
        self.mlp = config.mlp(2 * self.plain.pairs.count * config.embedding_dim)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        pairs = joined_pairs([self.plain, self.excited], [x.vectors, self.senet(x.vectors)])
        return x.first_order + self.logits(self.mlp(pairs))
