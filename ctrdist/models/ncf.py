import torch
from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded, Logits, chosen
from ctrdist.models.rating_tower import key_positions
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class NCF(Tower):
    """NeuMF: the product of a user's and an item's vectors, beside an MLP over a second pair (He et al., WWW 2017)."""

    class Config(DeepConfig):
        hidden: tuple[PositiveInt, ...] = (64, 32, 16)

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.keys = key_positions(fields, self)
        self.mlp = config.mlp(2 * config.embedding_dim)
        self.logits = Logits(config.embedding_dim + self.mlp.width, outputs)

    @classmethod
    def vectors_per_id(cls, config: Config, fields: Fields) -> int:
        return 2

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, 2, dim) to logits (batch, outputs)."""
        factors, deep = chosen(x.vector_sets, self.keys).unbind(2)
        user, item = factors.unbind(1)
        return self.logits(torch.cat([user * item, self.mlp(deep.flatten(1))], 1))
