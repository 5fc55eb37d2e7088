from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import Probability
from ctrdist.layers import Activation, Embedded, Logits
from ctrdist.models.rating_tower import require
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class _Block(nn.Module):
    """Each item attribute attends over the profile; row kernels then read the result and the attribute as two channels.

    Tensors are (fields, dim, batch): with so few fields, products along the batch beat batched matrix products.
    """

    def __init__(self, dim: int, kernels: int | None, *, projects: bool) -> None:
        super().__init__()
        self.kernels = nn.Linear(2 * dim, kernels) if kernels else None
        self.projection = nn.Linear(kernels, dim, bias=False) if kernels and projects else None

    def forward(self, attributes: Tensor, profile: Tensor, behaviour: Tensor | float) -> tuple[Tensor, Tensor]:
        """Returns the block's output, and the next block's attributes."""
        scores = (attributes.unsqueeze(1) * profile).sum(2) * behaviour
        attended = (scores.softmax(1).unsqueeze(2) * profile).sum(1)
        if self.kernels is None:
            return attended, attended
        # Broadcast by `@`, the weights would make torch transpose the whole batch.
        kernels = self.kernels.weight.expand(len(attributes), -1, -1)
        output = torch.baddbmm(self.kernels.bias.unsqueeze(1), kernels, torch.cat([attended, attributes], 1)).relu_()
        if self.projection is None:
            return output, output
        return output, torch.bmm(self.projection.weight.expand(len(output), -1, -1), output)


class ACCDN(Tower):
    """Blocks of attention from an item to a user's profile, and row convolutions, under an MLP (Tang, Ren and Han)."""

    class Config(DeepConfig):
        hidden: tuple[PositiveInt, ...] = (128, 64, 32)
        activation: Activation = "tanh"
        blocks: PositiveInt = 3
        kernels: PositiveInt = 32
        masking: Probability = 0.3
        ids: bool = True
        behaviour: bool = True
        skip: bool = True
        convolution: bool = True
        products: bool = False

    learns_pooling = True
    search_space: ClassVar[dict[str, Any]] = {"blocks": [1, 2, 3], "kernels": [8, 16, 32], "products": [False, True]}

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        if config.behaviour:
            require(fields, self, "a feature of type interest, unless model.behaviour is false", role="match")
        # The match reaches the model only as the behaviour value, so that leaving that out leaves it out.
        unused = fields.where(role="match") + ([] if config.ids else fields.where(role="key"))
        self.profile, self.attributes = (
            [n for n in fields.where(side=side) if n not in unused]
            or require(fields, self, f"one of the {side}", side="")
            for side in ("user", "item")
        )
        self.masking, self.behaviour, self.skip, self.products = (
            config.masking,
            config.behaviour,
            config.skip,
            config.products,
        )
        dim, kernels = config.embedding_dim, config.kernels if config.convolution else None
        self.blocks = nn.ModuleList(_Block(dim, kernels, projects=n + 1 < config.blocks) for n in range(config.blocks))
        raw = (len(self.profile) + len(self.attributes)) * dim * config.skip
        self.mlp = config.mlp(raw + config.blocks * len(self.attributes) * (kernels or dim) + dim * config.products)
        self.logits = Logits(self.mlp.width + dim * config.products, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and the match (batch,) to logits (batch, outputs)."""
        columns = x.vectors.flatten(1).T.contiguous().unflatten(0, x.vectors.shape[1:])
        profile, attributes = columns[self.profile], columns[self.attributes]
        parts = [profile, attributes] * self.skip
        products = [profile.sum(0) * attributes.sum(0)] * self.products
        for block in self.blocks:
            output, attributes = block(attributes, profile, x.values["match"] if self.behaviour else 1.0)
            parts.append(output)
        hidden = self.mlp(torch.cat([*(part.flatten(0, 1) for part in parts), *products]).T)
        return self.logits(torch.cat([hidden, *(each.T for each in products)], 1))
