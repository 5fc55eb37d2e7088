import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import Probability
from ctrdist.layers import Dropout, Embedded, Logits
from ctrdist.models.rating_tower import key_positions, require
from ctrdist.models.tower import EmbeddingConfig, Tower
from ctrdist.schema import Fields


class CFN(Tower):
    """An autoencoder of a user's other ratings, with side information in both layers (Strub et al., DLRS 2016).

    The `rated` field is the encoder's product, and the item's vector is its row of the decoder.
    """

    class Config(EmbeddingConfig):
        embedding_dim: PositiveInt = 64
        dropout: Probability = 0.0

    first_order = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        user, self.item = key_positions(fields, self)
        (self.rated,) = require(fields, self, "a feature of type rated", role="rated")
        self.side = [n for n in fields.where(side="user") if n not in (user, self.rated)]
        self.hidden_bias = nn.Parameter(torch.zeros(config.embedding_dim))
        self.dropout, self.logits = (
            Dropout(config.dropout, config.embedding_dim),
            Logits(2 * config.embedding_dim, outputs),
        )

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        fields = x.vectors.unbind(1)
        side, decoder = sum((fields[n] for n in self.side), torch.zeros_like(fields[0])), fields[self.item]
        hidden = self.dropout((fields[self.rated] + side + self.hidden_bias).tanh())
        return x.weights[:, self.item] + self.logits(torch.cat([hidden * decoder, side * decoder], 1))
