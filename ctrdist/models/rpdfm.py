from typing import Annotated, Any, ClassVar, Literal, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ctrdist.config import SIDES
from ctrdist.layers import MLP, Activation, Dropout, Embedded, Logits, pairwise_vector
from ctrdist.layers.refinement import Sizes
from ctrdist.layers.text import Abstraction
from ctrdist.models.rating_tower import TextConfig, TextTower
from ctrdist.schema import Fields

Branch = Literal["explicit", "implicit", "fm"]


class _Explicit(nn.Module):
    """Slices of M, crossed with M and compressed layer by layer, with self-attention over each layer's maps."""

    def __init__(self, dim: int, slices: int, maps: tuple[int, ...], *, attention: bool) -> None:
        super().__init__()
        self.slicer, self.attention = nn.Linear(dim, slices * dim), attention
        inputs = [3 * slices, *(-(-size // 2) for size in maps)]
        self.layers = nn.ModuleList(
            nn.Linear(3 * count, size * (3 if attention else 1), bias=False)
            for count, size in zip(inputs, maps, strict=False)
        )

    def forward(self, m: Tensor) -> Tensor:
        """Maps (batch, 3, dim) to (batch, all maps)."""
        batch, _, dim = m.shape
        # As (batch, dim, maps), so that each compression is one matrix product.
        x, m, pooled = self.slicer(m).view(batch, -1, dim).mT, m.mT.unsqueeze(2), []
        for layer in self.layers:
            x = layer((x.unsqueeze(3) * m).flatten(2))
            if self.attention:
                queries, keys, values = x.unflatten(2, (3, -1)).movedim(2, 0).contiguous()
                if layer is self.layers[-1]:  # only its sum is used
                    values = values.sum(1, keepdim=True)
                x = values @ (keys.mT @ queries * dim**-0.5).softmax(1)
            pooled.append(x.sum(1))
            x = x[:, :, : -(-x.shape[2] // 2)]
        return torch.cat(pooled, 1)


class RPDFM(TextTower):
    """Explicit, implicit and FM interactions of what CNNs make of both sides' reviews (Liang, Liu and Zhang)."""

    class Config(TextConfig):
        biases: Literal["residual", "joint"] | None = "residual"
        branches: Annotated[tuple[Branch, ...], Field(min_length=1)] = ("explicit", "implicit", "fm")
        slices: PositiveInt = 4
        maps: Sizes = (16, 16)
        attention: bool = True
        hidden: Sizes = (100, 100)
        activation: Activation = "none"

    search_space: ClassVar[dict[str, Any]] = {"maps": [[16], [16, 16], [32, 32]], "filters": [25, 50, 100]}

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        dim, self.fm = config.embedding_dim, "fm" in config.branches
        self.readers = nn.ModuleList(Abstraction(self.word_size, config.filters, config.window, dim) for _ in SIDES)
        self.dropout, width = Dropout(config.dropout, 2 * dim), 4 * dim * self.fm
        self.explicit = self.implicit = None
        if "explicit" in config.branches:
            self.explicit = _Explicit(dim, config.slices, config.maps, attention=config.attention)
            width += sum(config.maps)
        if "implicit" in config.branches:
            self.implicit = MLP(3 * dim, config.hidden, activation=config.activation)
            width += self.implicit.width
        self.logits = Logits(width, outputs)
        nn.init.zeros_(self.logits.weight)

    @classmethod
    def vectors_per_id(cls, config: TextConfig, fields: Fields) -> int:
        return 0

    def forward(self, x: Embedded) -> Tensor:
        """Maps both documents to logits (batch, outputs)."""
        documents = (x.documents[side] for side in SIDES)
        read = [
            each.for_rows(cast(Abstraction, reader).read(each))
            for each, reader in zip(documents, self.readers, strict=True)
        ]
        user, item = self.dropout(torch.cat(read, 1)).chunk(2, 1)
        m = torch.stack([user * item, user, item], 1)
        parts = [] if self.explicit is None else [self.explicit(m)]
        parts += [] if self.implicit is None else [self.implicit(m.flatten(1))]
        parts += [m.flatten(1), pairwise_vector(m)] if self.fm else []
        return self.with_biases(self.logits(torch.cat(parts, 1)), x)
