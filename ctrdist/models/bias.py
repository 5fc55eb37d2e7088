from torch import Tensor

from ctrdist.layers import Embedded
from ctrdist.models.rating_tower import BiasConfig, Biases, key_positions
from ctrdist.models.tower import Tower
from ctrdist.schema import Fields


class Bias(Tower):
    """The mean, plus a bias for the user and one for the item (Koren, KDD 2008)."""

    Config = BiasConfig
    first_order = True

    def __init__(self, config: BiasConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.biases = Biases(config, key_positions(fields, self))

    def forward(self, x: Embedded) -> Tensor:
        return self.biases(x)
