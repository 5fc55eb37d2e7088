"""A user's own towers, which tests name by import path."""

import os
import time

import torch

from ctrdist.layers import Logits, pairwise_sum
from ctrdist.models import EmbeddingConfig, Tower, TowerConfig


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


class Flat(Tower):
    """Forgets that outputs have two dimensions."""

    Config = EmbeddingConfig

    def forward(self, x):
        return x.vectors.sum((1, 2))


class Peeking(Tower):
    """Reads a value, which cannot be done while the tower is being sized."""

    Config = EmbeddingConfig

    def forward(self, x):
        return x.vectors.sum((1, 2)).unsqueeze(1) / (1 + x.vectors.abs().max().item())


class Noisy(Tower):
    """Draws from torch's own generator."""

    Config = EmbeddingConfig

    def forward(self, x):
        return pairwise_sum(torch.nn.functional.dropout(x.vectors + 0.1, 0.5, self.training))


class Hangs(Tower):
    """The second worker never finishes its first step."""

    Config = EmbeddingConfig

    def forward(self, x):
        if not x.vectors.is_meta and torch.distributed.get_rank() == 1:
            time.sleep(3600)
        return pairwise_sum(x.vectors)


class Unreliable(Tower):
    """Logistic regression that can be told to raise, or to end its process, once training has begun."""

    class Config(TowerConfig):
        fault: str = "none"

    first_order = True

    def __init__(self, config, fields, outputs):
        super().__init__(config, fields, outputs)
        self.fault = config.fault

    def forward(self, x):
        if self.training and self.fault == "raises":
            raise ZeroDivisionError("=1+1 <b>")
        if self.training and self.fault == "dies":
            os._exit(1)
        return x.first_order
