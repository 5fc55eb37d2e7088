import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import SIDES
from ctrdist.layers import Dropout, Embedded, Logits, ScalarPairs, chosen
from ctrdist.layers.text import Abstraction, WordConvolution, pair_means
from ctrdist.models.rating_tower import TextConfig, TextTower
from ctrdist.schema import Fields


class _Factorization(nn.Module):
    """An FM over the numbers of a user's vector, an item's, and their product."""

    def __init__(self, dim: int, rank: int, dropout: float, outputs: int) -> None:
        super().__init__()
        self.dropout, self.pairs, self.linear = (
            Dropout(dropout, 3 * dim),
            ScalarPairs(3 * dim, rank),
            Logits(3 * dim, outputs),
        )

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        z = self.dropout(torch.cat([user * item, user, item], 1))
        return self.linear(z) + self.pairs(z).sum(1, keepdim=True)


class CARL(TextTower):
    """Two FMs: over documents whose words attend to the other's, and over the ids (Wu et al., TOIS 2019)."""

    class Config(TextConfig):
        rank: PositiveInt = 8

    compares_documents = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        filters, dim = config.filters, config.embedding_dim
        self.convolutions = nn.ModuleList(WordConvolution(self.word_size, filters, config.window) for _ in SIDES)
        self.relatedness = nn.Parameter(torch.randn(filters, filters) / filters)
        self.abstractions = nn.ModuleList(Abstraction(filters, filters, config.window, dim) for _ in SIDES)
        self.of_reviews, self.of_ids = (_Factorization(dim, config.rank, config.dropout, outputs) for _ in range(2))

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and both documents to logits (batch, outputs)."""
        documents = [x.documents[side] for side in SIDES]
        masks = [each.for_rows(each.mask) for each in documents]
        words = [
            each.for_rows(layer(each.words).relu()) for each, layer in zip(documents, self.convolutions, strict=True)
        ]
        means = pair_means((words[0] @ self.relatedness @ words[1].mT).tanh_(), *masks)
        vectors = []
        for abstraction, features, mean, mask in zip(self.abstractions, words, means, masks, strict=True):
            # A softmax over the words, times their number, so that long documents do not fade.
            weights = mean.exp() * mask
            weights = weights * (mask.sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp_min(1e-6))
            vectors.append(abstraction(features * weights.unsqueeze(2), mask))
        parts = torch.stack([self.of_reviews(*vectors), self.of_ids(*chosen(x.vectors, self.keys).unbind(1))])
        return self.with_biases((parts.softmax(0) * parts).sum(0), x)
