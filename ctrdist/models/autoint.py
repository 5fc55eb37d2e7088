from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded, InteractingLayers, Logits
from ctrdist.models.tower import AttentionConfig, Tower
from ctrdist.schema import Fields


class AutoInt(Tower):
    """Self-attention over fields, beside an MLP (AutoInt+) unless `hidden` is empty (Song et al., CIKM 2019)."""

    class Config(AttentionConfig):
        attention_layers: PositiveInt = 3

    disentangled: ClassVar[bool] = False

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        shape = config.embedding_dim, config.attention_dim, config.heads, config.attention_layers
        self.attention = InteractingLayers(*shape, scaled=config.scaled, disentangled=self.disentangled)
        self.attention_logits = Logits(len(fields) * config.attention_dim, outputs)
        self.mlp = config.mlp(len(fields) * config.embedding_dim) if config.hidden else None
        self.logits = None if self.mlp is None else Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        attended = self.attention_logits(self.attention(x.vectors).flatten(1))
        if self.mlp is None or self.logits is None:
            return attended
        return attended + self.logits(self.mlp(x.vectors.flatten(1)))
