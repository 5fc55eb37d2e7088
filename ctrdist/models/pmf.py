from torch import Tensor

from ctrdist.layers import Embedded, chosen, pairwise_sum
from ctrdist.models.rating_tower import key_positions
from ctrdist.models.tower import EmbeddingConfig, Tower
from ctrdist.schema import Fields


class PMF(Tower):
    """The inner product of the user's and the item's vectors (Salakhutdinov and Mnih, NeurIPS 2007)."""

    Config = EmbeddingConfig

    def __init__(self, config: EmbeddingConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.keys, self.outputs = key_positions(fields, self), outputs

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return pairwise_sum(chosen(x.vectors, self.keys)).expand(-1, self.outputs)
