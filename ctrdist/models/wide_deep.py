from torch import Tensor

from ctrdist.layers import Embedded, Logits
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class WideDeep(Tower):
    """Logistic regression and an MLP (Cheng et al., DLRS 2016)."""

    Config = DeepConfig
    first_order = takes_rounded = True

    def __init__(self, config: DeepConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.mlp = config.mlp(len(fields) * config.embedding_dim)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return x.first_order + self.logits(self.mlp(x.vectors.flatten(1)))
