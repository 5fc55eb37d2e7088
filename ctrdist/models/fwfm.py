from torch import Tensor, nn

from ctrdist.layers import Embedded, Logits, Pairs
from ctrdist.models.tower import EmbeddingConfig, Tower
from ctrdist.schema import Fields


class FwFM(Tower):
    """A factorization machine with a weight for each pair of fields (Pan et al., WWW 2018)."""

    Config = EmbeddingConfig
    first_order = takes_rounded = True
    fewest_fields = 2

    def __init__(self, config: EmbeddingConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.pairs = Pairs(len(fields))
        self.logits = Logits(self.pairs.count, outputs)
        nn.init.ones_(self.logits.weight)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return x.first_order + self.logits(self.pairs.inner(x.vectors))
