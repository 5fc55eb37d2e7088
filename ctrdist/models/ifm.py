from torch import Tensor

from ctrdist.layers import Embedded, Logits, pairwise_sum
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


def reweighted_fm(x: Embedded, factors: Tensor) -> Tensor:
    """A factorization machine after each field's vector and weight are scaled by its factor, (batch, fields)."""
    scales = factors.unsqueeze(2)
    return (x.weights * scales).sum(1) + pairwise_sum(x.vectors * scales)


class IFM(Tower):
    """A factorization machine whose fields are reweighted for each row by an MLP (Yu et al., IJCAI 2019)."""

    Config = DeepConfig
    first_order = True

    def __init__(self, config: DeepConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.mlp = config.mlp(len(fields) * config.embedding_dim)
        self.factors = Logits(self.mlp.width, len(fields))

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        shares = self.factors(self.mlp(x.vectors.flatten(1))).softmax(1)
        return reweighted_fm(x, shares * shares.shape[1])
