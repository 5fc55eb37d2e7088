from torch import Tensor, nn

from ctrdist.layers import Dropout, Embedded, chosen
from ctrdist.layers.text import WordConvolution
from ctrdist.models.rating_tower import TextConfig, TextTower
from ctrdist.schema import Fields


class ConvMF(TextTower):
    """PMF whose item vector is an offset from what a CNN makes of the item's reviews (Kim et al., RecSys 2016)."""

    Config = TextConfig
    documents = ("item",)

    def __init__(self, config: TextConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.convolution = WordConvolution(self.word_size, config.filters, config.window)
        self.dense = nn.Linear(config.filters, config.embedding_dim)
        self.dropout = Dropout(config.dropout, config.embedding_dim)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and the item's document to logits (batch, outputs)."""
        document, (user, offset) = x.documents["item"], chosen(x.vectors, self.keys).unbind(1)
        strongest = (self.convolution(document.words).relu() * document.mask.unsqueeze(2)).max(1).values
        item = self.dropout(document.for_rows(self.dense(strongest).tanh())) + offset
        return self.with_biases((user * item).sum(1, keepdim=True), x)
