"""Embeddings that depend on the rest of their row: FRNet (Wang et al., SIGIR 2022), and FRCNN, which adds a CNN."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ctrdist.config import Probability
from ctrdist.config.base import NamedSettings
from ctrdist.layers.attention import HeadsConfig, SelfAttention, SqueezeExcitation
from ctrdist.layers.generation import FeatureGeneration
from ctrdist.layers.mlp import MLP

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class RefineConfig(HeadsConfig, NamedSettings):
    name: Literal["frcnn", "frnet"] = "frcnn"
    attention: Literal["self", "disentangled", "senet"] = "self"
    maps: Sizes = (4, 4)
    kernel_height: PositiveInt = 3
    pool_height: PositiveInt = 2
    new_maps: PositiveInt = 1
    gate: bool = True
    context: bool = True
    context_hidden: Sizes = (128,)
    context_dropout: Probability = 0.0
    context_batch_norm: bool = False


class _ExtractionUnit(nn.Module):
    """Attention over the fields, through FRCNN's convolutions, times one vector that sums up the row."""

    def __init__(self, config: RefineConfig, fields: int, dim: int) -> None:
        super().__init__()
        self.attention: nn.Module = SqueezeExcitation(fields)
        if config.attention != "senet":
            self.attention = nn.Sequential(
                SelfAttention(dim, config.attention_dim, config.heads, disentangled=config.attention == "disentangled"),
                nn.Linear(config.attention_dim, dim),
            )
        self.generation = self.context = None
        if config.name == "frcnn":
            shape = config.maps, config.kernel_height, config.pool_height, config.new_maps
            self.generation = FeatureGeneration(fields, dim, *shape)
            self.to_fields = nn.Linear(self.generation.count * dim, fields * dim)
        if config.context:
            options: dict[str, Any] = {"dropout": config.context_dropout, "batch_norm": config.context_batch_norm}
            hidden = MLP(fields * dim, config.context_hidden, **options)
            self.context = nn.Sequential(hidden, nn.Linear(hidden.width, dim), nn.ReLU())

    def forward(self, vectors: Tensor) -> Tensor:
        x = self.attention(vectors)
        if self.generation is not None:
            x = self.to_fields(self.generation(x).flatten(1)).view_as(vectors)
        return x if self.context is None else x * self.context(vectors.flatten(1)).unsqueeze(1)


class Refinement(nn.Module):
    """E * sigmoid(W) + A * (1 - sigmoid(W)), with W and A from two units; without the gate, A alone."""

    def __init__(self, config: RefineConfig, fields: int, dim: int) -> None:
        super().__init__()
        self.complement = _ExtractionUnit(config, fields, dim)
        self.gate = _ExtractionUnit(config, fields, dim) if config.gate else None

    def forward(self, sets: Tensor) -> Tensor:
        """Keeps the shape (batch, fields, vectors per id, dim). An id's vectors share W and A, made from their mean."""
        vectors = sets.squeeze(2) if sets.shape[2] == 1 else sets.mean(2)
        complement = self.complement(vectors).to(sets.dtype).unsqueeze(2)
        if self.gate is None:
            return complement.expand_as(sets)
        return torch.lerp(complement, sets, self.gate(vectors).to(sets.dtype).sigmoid().unsqueeze(2))
