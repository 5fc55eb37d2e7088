from torch import Tensor, nn

from ctrdist.layers import Embedded, Logits
from ctrdist.models.faem import FAEM
from ctrdist.models.tower import DeepConfig
from ctrdist.schema import Fields


class FAENN(FAEM):
    """FAEM, plus an MLP over the same vectors and products, batch-normalised (Shen and Han)."""

    class Config(FAEM.Config, DeepConfig):
        batch_norm: bool = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.mlp = config.mlp(self.low_order.in_features, normalise_inputs=config.batch_norm)
        self.logits = Logits(self.mlp.width, outputs)
        nn.init.zeros_(self.logits.weight)  # or batch norm would make the starting vectors' noise a full-size logit

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and products (batch, pairs) to logits (batch, outputs)."""
        features = self.interact(x)
        return x.first_order + self.low_order(features) + self.logits(self.mlp(features))
