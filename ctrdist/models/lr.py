from torch import Tensor

from ctrdist.layers import Embedded
from ctrdist.models.tower import Tower, TowerConfig


class LR(Tower):
    """Logistic regression: one weight for each id (Richardson et al., WWW 2007)."""

    Config = TowerConfig
    first_order = True

    def forward(self, x: Embedded) -> Tensor:
        return x.first_order
