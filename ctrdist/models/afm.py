from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import Probability
from ctrdist.layers import Dropout, Embedded, Logits, Pairs
from ctrdist.layers.pair_attention import attend_to_pairs
from ctrdist.models.tower import EmbeddingConfig, Tower
from ctrdist.schema import Fields


class AFM(Tower):
    """A factorization machine whose pairs are weighted by attention (Xiao et al., IJCAI 2017)."""

    class Config(EmbeddingConfig):
        attention_dim: PositiveInt = 16
        dropout: Probability = 0.0

    first_order = True
    fewest_fields = 2

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.pairs = Pairs(len(fields))
        self.attention = nn.Linear(config.embedding_dim, config.attention_dim)
        self.score = nn.Linear(config.attention_dim, 1, bias=False)
        self.dropout = Dropout(config.dropout, config.embedding_dim)
        self.logits = Logits(config.embedding_dim, outputs)
        nn.init.ones_(self.logits.weight)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        pooled = attend_to_pairs(x.vectors, self.pairs, self.attention, self.score)
        return x.first_order + self.logits(self.dropout(pooled))
