"""Towers that use the parts of the contract that no shipped model does yet."""

import torch

from ctrdist.layers import Logits
from ctrdist.models.tower import EmbeddingConfig, Tower


class FieldAware(Tower):
    """An FFM: each id has a vector for each field."""

    Config = EmbeddingConfig

    @classmethod
    def vectors_per_id(cls, config, fields):
        return len(fields)

    def forward(self, x):
        products = (x.vector_sets * x.vector_sets.transpose(1, 2)).sum(3)
        return products.triu(1).sum((1, 2)).unsqueeze(1)


class LastSeen(Tower):
    """Matches the item against the newest event of the history, which pooling could not pick out."""

    Config = EmbeddingConfig
    reads_sequences = True

    def __init__(self, config, fields, outputs):
        super().__init__(config, fields, outputs)
        self.logits = Logits(config.embedding_dim, outputs)

    def forward(self, x):
        history = x.sequences["history"]
        newest = history.mask & ~torch.nn.functional.pad(history.mask[:, 1:], (0, 1))
        return self.logits((history.vectors * newest.unsqueeze(2)).sum(1) * x.group("item")[:, 0])


EXAMPLES = {"field_aware": FieldAware, "last_seen": LastSeen}
