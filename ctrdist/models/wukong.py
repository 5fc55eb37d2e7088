import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.layers import Embedded, Logits
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class Wukong(Tower):
    """Stacked factorization machines, each of which doubles the degree of interaction (Zhang et al., ICML 2024)."""

    class Config(DeepConfig):
        hidden: tuple[PositiveInt, ...] = (400,)
        interaction_layers: PositiveInt = 2
        fm_vectors: PositiveInt = 16
        linear_vectors: PositiveInt = 16
        fm_hidden: tuple[PositiveInt, ...] = (256,)
        rank: PositiveInt = 8

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        count = config.fm_vectors + config.linear_vectors
        inputs = [len(fields)] + [count] * (config.interaction_layers - 1)
        self.layers = nn.Sequential(*(_Layer(config, size) for size in inputs))
        self.mlp = config.mlp(count * config.embedding_dim)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return self.logits(self.mlp(self.layers(x.vectors).flatten(1)))


class _Layer(nn.Module):
    """X' = LN(concat(MLP(LN(X X' Y)), W X) + X), with X mapped along the fields if their number changes."""

    def __init__(self, config: Wukong.Config, inputs: int) -> None:
        super().__init__()
        count, dim = config.fm_vectors + config.linear_vectors, config.embedding_dim
        self.projection = nn.Linear(inputs, config.rank, bias=False)
        self.fm_norm = nn.LayerNorm(inputs * config.rank)
        self.mlp = config.mlp(inputs * config.rank, hidden=config.fm_hidden)
        self.to_vectors = nn.Linear(self.mlp.width, config.fm_vectors * dim)
        self.compression = nn.Linear(inputs, config.linear_vectors, bias=False)
        self.residual = nn.Identity() if inputs == count else nn.Linear(inputs, count, bias=False)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor) -> Tensor:
        across = x.mT.contiguous()
        interactions = self.fm_norm((x @ self.projection(across)).flatten(1))
        made = self.to_vectors(self.mlp(interactions)).unflatten(1, (-1, x.shape[2]))
        return self.norm(torch.cat([made, self.compression(across).mT], 1) + self.residual(across).mT)
