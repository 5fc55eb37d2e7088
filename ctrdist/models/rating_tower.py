"""What the towers over a user and an item share."""

from typing import ClassVar, Literal, Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from ctrdist.config import SIDES, Probability, Side
from ctrdist.errors import ConfigError
from ctrdist.layers import Embedded
from ctrdist.models.tower import Tower, TowerConfig
from ctrdist.schema import Fields


def require(fields: Fields, tower: object, what: str, **wanted: str) -> list[int]:
    """The positions of fields that the tower cannot do without."""
    if positions := fields.where(**wanted):
        return positions
    raise ConfigError(f"{type(tower).__name__} needs the columns data.user and data.item, and in data.features {what}")


def key_positions(fields: Fields, tower: object) -> list[int]:
    """Where the user's id lies, and the item's."""
    return [require(fields, tower, f"the {side}'s id", role="key", side=side)[0] for side in SIDES]


class BiasConfig(TowerConfig):
    item_shrinkage: PositiveFloat = 1.0


class Biases(nn.Module):
    """The user's first-order weight plus the item's, whose penalty is in effect `item_shrinkage` times `tables.l2`."""

    def __init__(self, config: BiasConfig, keys: list[int]) -> None:
        super().__init__()
        (self.user, self.item), self.item_scale = keys, config.item_shrinkage**-0.5

    def forward(self, x: Embedded) -> Tensor:
        return x.weights[:, self.user] + self.item_scale * x.weights[:, self.item]


class TextConfig(BiasConfig):
    """The options of a model that reads reviews."""

    embedding_dim: PositiveInt = 16
    filters: PositiveInt = 50
    window: PositiveInt = 3
    dropout: Probability = 0.2
    biases: Literal["residual", "joint"] | None = "joint"

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.item_shrinkage != 1 and not self.biases:
            raise ValueError("item_shrinkage must be 1 without biases")
        return self


class TextTower(Tower):
    """Reads the user's and the item's documents, and may add a bias for each."""

    documents: ClassVar[tuple[Side, ...]] = SIDES
    first_order = True

    def __init__(self, config: TextConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        if fields.text is None:
            raise ConfigError(f"{type(self).__name__} needs a feature of type reviews in data.features")
        self.word_size, self.keys = fields.text.word_size, key_positions(fields, self)
        self.biases = Biases(config, self.keys) if config.biases else None
        self.staged = config.biases == "residual"

    @classmethod
    def vectors_per_id(cls, config: TextConfig, fields: Fields) -> int:
        return 1

    def with_biases(self, logits: Tensor, x: Embedded) -> Tensor:
        """Taking a row's own review out makes its documents a little less like its rating. Trained jointly with
        biases, which explain the rest, the text would learn just that, backwards. Residual biases leave it alone.
        """
        logits = logits.expand(-1, x.weights.shape[2])
        if self.biases is None:
            return logits
        return torch.stack([logits, logits.detach() + self.biases(x)]) if self.staged else logits + self.biases(x)
