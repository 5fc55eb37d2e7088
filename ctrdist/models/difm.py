import torch
from torch import Tensor

from ctrdist.layers import Embedded, InteractingLayers, Logits
from ctrdist.models.ifm import reweighted_fm
from ctrdist.models.tower import AttentionConfig, Tower
from ctrdist.schema import Fields


class DIFM(Tower):
    """An IFM whose factors come from self-attention as well as from an MLP (Lu et al., IJCAI 2020)."""

    class Config(AttentionConfig):
        scaled: bool = True

    first_order = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.attention = InteractingLayers(
            config.embedding_dim, config.attention_dim, config.heads, 1, scaled=config.scaled
        )
        self.mlp = config.mlp(len(fields) * config.embedding_dim)
        self.factors = Logits(len(fields) * config.attention_dim + self.mlp.width, len(fields))

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        both = torch.cat([self.attention(x.vectors).flatten(1), self.mlp(x.vectors.flatten(1))], 1)
        return reweighted_fm(x, self.factors(both))
