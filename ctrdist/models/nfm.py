from torch import Tensor

from ctrdist.layers import Embedded, Logits
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class NFM(Tower):
    """An MLP over the sum of all pairs' element-wise products (He and Chua, SIGIR 2017)."""

    Config = DeepConfig
    first_order = takes_rounded = True
    fewest_fields = 2

    def __init__(self, config: DeepConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.mlp = config.mlp(config.embedding_dim, normalise_inputs=config.batch_norm)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return x.first_order + self.logits(self.mlp(x.pairwise))
