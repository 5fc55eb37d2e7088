import torch
from torch import Tensor, nn

from ctrdist.layers import Embedded
from ctrdist.models.rating_tower import require
from ctrdist.models.tower import Tower, TowerConfig
from ctrdist.schema import Fields


class Popular(Tower):
    """Ranks items by their number of training rows, for every user alike."""

    Config = TowerConfig

    def __init__(self, config: TowerConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        require(fields, self, "a feature of type popularity", role="popularity")
        self.outputs, self.log_slope = outputs, nn.Parameter(torch.zeros(1))

    def forward(self, x: Embedded) -> Tensor:
        """The slope is positive, so training sets the scale of the scores and never their order."""
        return (self.log_slope.exp() * x.values["popularity"].unsqueeze(1)).expand(-1, self.outputs)
