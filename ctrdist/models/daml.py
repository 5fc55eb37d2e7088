import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import SIDES
from ctrdist.layers import MLP, Dropout, Embedded, Logits, ScalarPairs, chosen
from ctrdist.layers.text import Abstraction, WordConvolution, pair_means
from ctrdist.models.rating_tower import TextConfig, TextTower
from ctrdist.schema import Fields


class DAML(TextTower):
    """Local attention over words, mutual attention between documents, then a neural FM (Liu et al., KDD 2019)."""

    class Config(TextConfig):
        hidden: tuple[PositiveInt, ...] = (32,)

    compares_documents = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        filters, dim = config.filters, config.embedding_dim
        self.gates = nn.ModuleList(WordConvolution(self.word_size, 1, config.window) for _ in SIDES)
        self.convolutions = nn.ModuleList(WordConvolution(self.word_size, filters, config.window) for _ in SIDES)
        self.abstractions = nn.ModuleList(Abstraction(filters, filters, config.window, dim) for _ in SIDES)
        self.dropout, self.pairs = Dropout(config.dropout, 2 * dim), ScalarPairs(2 * dim, dim)
        self.mlp = MLP(dim, config.hidden)
        self.logits = Logits(2 * dim + self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and both documents to logits (batch, outputs)."""
        words, masks = [], []
        for side, gate, convolution in zip(SIDES, self.gates, self.convolutions, strict=True):
            document = x.documents[side]
            words.append(document.for_rows(convolution(document.words * gate(document.words).sigmoid()).relu()))
            masks.append(document.for_rows(document.mask))
        user, item = words
        squares = torch.baddbmm(user.square().sum(2, keepdim=True), user, item.mT, alpha=-2) + item.square().sum(
            2
        ).unsqueeze(1)
        means = pair_means((1 + squares.clamp_min(1e-4).sqrt()).reciprocal(), *masks)
        vectors = [
            abstraction(features * (mean * mask).unsqueeze(2), mask)
            for abstraction, features, mean, mask in zip(self.abstractions, words, means, masks, strict=True)
        ]
        z = self.dropout(torch.cat(vectors, 1) + chosen(x.vectors, self.keys).flatten(1))
        return self.with_biases(self.logits(torch.cat([z, self.mlp(self.pairs(z))], 1)), x)
