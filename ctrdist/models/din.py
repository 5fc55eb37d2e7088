import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ctrdist.errors import ConfigError
from ctrdist.layers import Activation, Embedded, Logits, Sequence
from ctrdist.models.tower import DeepConfig, Tower, positions_of
from ctrdist.schema import Fields


class _ActivationUnit(nn.Module):
    """Sums a history's vectors, each weighted by a small network's view of it, the candidate and their product."""

    def __init__(self, dim: int, units: int) -> None:
        super().__init__()
        self.of_event, self.of_candidate = nn.Linear(2 * dim, units, bias=False), nn.Linear(dim, units)
        self.activation, self.score = nn.PReLU(), nn.Linear(units, 1)
        nn.init.ones_(self.score.bias)  # starts as a plain sum

    def forward(self, history: Sequence, candidate: Tensor) -> Tensor:
        events, candidate = history.vectors, candidate.unsqueeze(1)
        hidden = self.of_event(torch.cat([events, events * candidate], 2)) + self.of_candidate(candidate)
        return (self.score(self.activation(hidden)) * events).sum(1)  # padding is zero, so it adds nothing


class DIN(Tower):
    """An MLP over the fields and each history, weighted by its relevance to the candidate (Zhou et al., KDD 2018)."""

    class Config(DeepConfig):
        hidden: tuple[PositiveInt, ...] = (200, 80)
        activation: Activation = "dice"
        attention_dim: PositiveInt = 36
        candidates: dict[str, str] = Field(default_factory=dict)

    reads_sequences = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.candidates = {
            history.name: [n for n, field in enumerate(fields) if field.table == history.table and not field.ragged]
            or list(range(len(fields)))
            for history in fields.sequences
        }
        for name, candidate in config.candidates.items():
            if name not in self.candidates:
                raise ConfigError(f"model.candidates: {name} is not a feature of type sequence or history")
            self.candidates[name] = positions_of([candidate], fields, "candidates")
        self.units = nn.ModuleList(_ActivationUnit(config.embedding_dim, config.attention_dim) for _ in self.candidates)
        self.mlp = config.mlp((len(fields) + len(self.units)) * config.embedding_dim)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and histories (batch, length, dim) to logits (batch, outputs)."""
        interests = [
            unit(x.sequences[name], x.vectors[:, positions].mean(1))
            for unit, (name, positions) in zip(self.units, self.candidates.items(), strict=True)
        ]
        return self.logits(self.mlp(torch.cat([x.vectors.flatten(1), *interests], 1)))
