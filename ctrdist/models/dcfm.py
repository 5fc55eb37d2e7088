from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ctrdist.layers import Activation, Embedded, Logits, VectorCross
from ctrdist.layers.dense import unrounded_linear
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class DCFM(Tower):
    """An FM, a vector cross network and a DNN on one embedding, joined by a dense layer (Chen, Zhang and Zhang).

    The defaults are the paper's, whose DNN has no activations. It ends in a ReLU, which is no probability; this
    returns a logit. The FM hands the dense layer its terms unsummed: a weight a field and a pair sum a dimension.
    """

    class Config(DeepConfig):
        embedding_dim: PositiveInt = 8
        hidden: tuple[PositiveInt, ...] = (32, 32, 32)
        activation: Activation = "none"
        cross_layers: PositiveInt = 3
        branch_weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0, 1.0)

    first_order = True
    search_space: ClassVar[dict[str, Any]] = {"activation": ["none", "relu"]}

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        width = len(fields) * config.embedding_dim
        self.branch_weights = config.branch_weights
        self.cross = VectorCross(width, config.cross_layers)
        self.mlp = config.mlp(width)
        self.logits = Logits(len(fields) * outputs + config.embedding_dim + width + self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        flat, low = x.vectors.flatten(1), torch.cat([x.weights.flatten(1), x.pairwise], 1)
        parts = self.logits.weight.split([low.shape[1], flat.shape[1], self.mlp.width], 1)
        of_fm, of_cross, of_mlp = (w if by == 1 else by * w for by, w in zip(self.branch_weights, parts, strict=True))
        return unrounded_linear(low, of_fm) + self.cross(flat, of_cross) + unrounded_linear(self.mlp(flat), of_mlp)
