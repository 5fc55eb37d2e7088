from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.config import Probability
from ctrdist.layers import Activation, Embedded, Linear, Logits, chosen
from ctrdist.layers.cross_attention import attended
from ctrdist.layers.operators import product_type
from ctrdist.models.rating_tower import require
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class _Block(nn.Module):
    """Each item attribute attends over the profile; row kernels read the result and the attribute as two channels."""

    def __init__(self, dim: int, kernels: int | None, *, projects: bool) -> None:
        super().__init__()
        self.kernels = Linear(2 * dim, kernels) if kernels else None
        self.projection = Linear(kernels, dim, bias=False) if kernels and projects else None

    def forward(self, attributes: Tensor, profile: Tensor, behaviour: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the block's output, and the next block's attributes. Each is (batch, attributes, width)."""
        if self.kernels is None:
            return (output := attended(attributes, profile, profile, behaviour)), output
        # The first channel is a weighted mean of the profile, so its half of the kernels can read that instead.
        count, (for_profile, for_attributes) = attributes.shape[1], self.kernels.weight.chunk(2, 1)
        read = attended(attributes, profile, functional.linear(profile, for_profile, self.kernels.bias), behaviour)
        output = torch.addmm(read.flatten(0, 1), attributes.flatten(0, 1), for_attributes.T).relu_()
        following = output if self.projection is None else self.projection(output)
        return output.unflatten(0, (-1, count)), following.unflatten(0, (-1, count))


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

    learns_pooling = takes_rounded = True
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
        if type(self) is ACCDN:  # a subclass may read more
            self.fields_by_side = self.profile, self.attributes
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
        profile, attributes = x.sides or (chosen(x.vectors, self.profile), chosen(x.vectors, self.attributes))
        parts, products = [attributes] * self.skip, []
        if self.products:
            by_user = attributes.sum(1).unflatten(0, (profile.shape[0], -1))
            products.append((profile.sum(1, keepdim=True) * by_user).flatten(0, 1))
        behaviour = x.values["match"] if self.behaviour else x.weights.new_ones(attributes.shape[0])
        for block in self.blocks:
            output, attributes = block(attributes, profile, behaviour)
            parts.append(output)
        joined = torch.cat([part.flatten(1).to(product_type(profile)) for part in (*parts, *products)], 1)
        return self.logits(self.mlp.beside(profile.flatten(1), joined) if self.skip else self.mlp(joined), *products)
