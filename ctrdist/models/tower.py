"""The contract between a model and everything else."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import Probability, Settings, Side
from ctrdist.errors import ConfigError, suggestion
from ctrdist.layers import MLP, Activation, Embedded
from ctrdist.layers.attention import HeadsConfig
from ctrdist.layers.refinement import RefineConfig
from ctrdist.schema import Fields


class TowerConfig(Settings):
    """A model's options."""


class EmbeddingConfig(TowerConfig):
    embedding_dim: PositiveInt = 16
    normalise_embeddings: bool = False
    refine: RefineConfig | None = None


class DeepConfig(EmbeddingConfig):
    """The options of a model with an MLP."""

    hidden: tuple[PositiveInt, ...] = (400, 400, 400)
    dropout: Probability = 0.0
    batch_norm: bool = False
    activation: Activation = "relu"

    def mlp(self, inputs: int, **changes: Any) -> MLP:
        return MLP(inputs, **self.model_dump(include={"hidden", "dropout", "batch_norm", "activation"}) | changes)


class AttentionConfig(HeadsConfig, DeepConfig):
    """The options of a model with an MLP and self-attention over fields."""

    attention_dim: PositiveInt = 32
    heads: PositiveInt = 2
    scaled: bool = False


class Tower(nn.Module):
    """Maps embedded fields to (batch, outputs). It knows nothing of tables, workers, devices, losses or optimisers.

    It may instead return (members, batch, outputs): their mean is then the output, and each member learns to match it.
    """

    Config: ClassVar[type[TowerConfig]]
    first_order: ClassVar[bool] = False
    """Whether each id has a weight for each output, in `Embedded.weights`."""
    field_aware: bool = False
    """Whether each id has a vector for each field, and the tower receives their products in `Embedded.products`."""
    reads_sequences: ClassVar[bool] = False
    """Whether histories arrive in `Embedded.sequences`. Otherwise they are pooled like lists."""
    refines_itself: ClassVar[bool] = False
    """Whether the tower applies `config.refine`. Otherwise its vectors arrive refined."""
    fewest_fields: ClassVar[int] = 1
    documents: ClassVar[tuple[Side, ...]] = ()
    """Whose reviews arrive in `Embedded.documents`."""
    compares_documents: ClassVar[bool] = False
    """Whether it reads both documents afresh for each pair, which makes ranking all items very slow."""
    learns_pooling: ClassVar[bool] = False
    """Whether lists are averaged with a learnt weight for each id. Its logarithm is the last of `Embedded.weights`."""
    search_space: ClassVar[dict[str, Any]] = {}
    """What a sweep without a space tries, besides the options that many models share. Keys lack the `model.`."""
    staged: bool = False
    """Whether its members are stages instead: each is fitted to the label, and the last is the output."""
    fields_by_side: tuple[list[int], list[int]] | None = None
    """The only fields that it reads: some of the user's, then others, each in order. If all users of a batch have
    equally many consecutive rows, it may be given `Embedded.sides`, in which a user's vectors come once."""
    masking: float = 0.0
    """The share of lists' ids to drop in training."""
    takes_rounded: ClassVar[bool] = False
    """Whether its vectors go only into matrix products, so that bfloat16 training may round them on the way in."""

    def __init_subclass__(cls) -> None:
        cls.takes_rounded = vars(cls).get("takes_rounded", False)  # a subclass may do more with them

    def __init__(self, config: Any, fields: Fields, outputs: int) -> None:
        super().__init__()

    @classmethod
    def vectors_per_id(cls, config: Any, fields: Fields) -> int:
        """How many vectors of `config.embedding_dim` numbers each id holds."""
        return len(fields) if cls.field_aware else int(isinstance(config, EmbeddingConfig))

    def per_id(self, vectors: Tensor) -> Tensor:
        """Changes (ids, vectors per id, dim), each id on its own. It runs once for each distinct id of a batch."""
        return vectors

    def forward(self, x: Embedded) -> Tensor:
        raise NotImplementedError


def positions_of(names: Iterable[str], fields: Fields, key: str) -> list[int]:
    """Where the fields lie that the option `key` names, each by its own name or by its group's."""
    known = fields.groups | {field.name: [position] for position, field in enumerate(fields)}
    for name in names:
        if name not in known:
            raise ConfigError(f"model.{key}: there is no feature or group {name}; {suggestion(name, known)}")
    return list(dict.fromkeys(position for name in names for position in known[name]))
