import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.layers import Embedded, Logits
from ctrdist.layers.refinement import Sizes
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class MMoE(Tower):
    """Shared experts, which each label mixes by a gate of its own for a head of its own (Ma et al., KDD 2018)."""

    class Config(DeepConfig):
        hidden: Sizes = (256, 128)
        experts: PositiveInt = 4
        head_hidden: tuple[PositiveInt, ...] = (64,)

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        width = len(fields) * config.embedding_dim
        self.experts = nn.ModuleList(config.mlp(width) for _ in range(config.experts))
        self.gates = nn.Linear(width, outputs * config.experts, bias=False)
        heads = [config.mlp(config.hidden[-1], hidden=config.head_hidden) for _ in range(outputs)]
        self.heads = nn.ModuleList(nn.Sequential(head, Logits(head.width, 1)) for head in heads)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        flat = x.vectors.flatten(1)
        shares = self.gates(flat).unflatten(1, (len(self.heads), -1)).softmax(2)
        mixed = shares @ torch.stack([expert(flat) for expert in self.experts], 1)
        return torch.cat([head(mixed[:, label]) for label, head in enumerate(self.heads)], 1)
