"""The contract between a model and everything else."""

from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import Probability, Settings
from ctrdist.layers import MLP, Activation, Embedded
from ctrdist.schema import Fields, RowShape, Schema


class TowerConfig(Settings):
    """A model's options."""


class EmbeddingConfig(TowerConfig):
    embedding_dim: PositiveInt = 16


class DeepConfig(EmbeddingConfig):
    """The options of a model with an MLP."""

    hidden: tuple[PositiveInt, ...] = (400, 400, 400)
    dropout: Probability = 0.0
    batch_norm: bool = False
    activation: Activation = "relu"

    def mlp(self, inputs: int) -> MLP:
        return MLP(inputs, self.hidden, dropout=self.dropout, batch_norm=self.batch_norm, activation=self.activation)


class Tower(nn.Module):
    """Maps embedded fields to (batch, outputs). It knows nothing of tables, workers, devices, losses or optimisers."""

    Config: ClassVar[type[TowerConfig]]
    task: ClassVar[str] = "click"
    first_order: ClassVar[bool] = False
    """Whether each id has a weight for each output, in `Embedded.weights`."""
    reads_sequences: ClassVar[bool] = False
    """Whether histories arrive in `Embedded.sequences`. Otherwise they are pooled like lists."""

    def __init__(self, config: Any, fields: Fields, outputs: int) -> None:
        super().__init__()

    @classmethod
    def vectors_per_id(cls, config: Any, fields: Fields) -> int:
        """How many vectors of `config.embedding_dim` numbers each id holds."""
        return 1 if isinstance(config, EmbeddingConfig) else 0

    def forward(self, x: Embedded) -> Tensor:
        raise NotImplementedError


class Network(nn.Module):
    """A tower and the bias of its outputs: all of a model but its tables."""

    def __init__(self, tower: type[Tower], config: TowerConfig, schema: Schema, outputs: int) -> None:
        super().__init__()
        self.fields = Fields.of(schema, keep_sequences=tower.reads_sequences)
        self.row_shape = RowShape(
            vectors=tower.vectors_per_id(config, self.fields),
            dim=config.embedding_dim if isinstance(config, EmbeddingConfig) else 0,
            weights=outputs if tower.first_order else 0,
        )
        self.tower = tower(config, self.fields, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Embedded) -> Tensor:
        return self.tower(x).float() + self.bias
