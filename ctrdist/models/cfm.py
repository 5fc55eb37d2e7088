from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.config import Probability
from ctrdist.layers import Dropout, Embedded, Logits, Pairs
from ctrdist.models.tower import EmbeddingConfig, Tower
from ctrdist.schema import Fields


class CFM(Tower):
    """Convolutions over the stacked outer products of every pair of fields (Xin et al., IJCAI 2019).

    Each layer's 2 x 2 kernels halve the maps. The first layer's span the whole stack.
    """

    class Config(EmbeddingConfig):
        kernels: PositiveInt = 16
        dropout: Probability = 0.0

    first_order = True
    fewest_fields = 2

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        layers, kernels = max((config.embedding_dim - 1).bit_length(), 1), config.kernels
        self.pairs, self.padding = Pairs(len(fields)), 2**layers - config.embedding_dim
        self.first = nn.Linear(self.pairs.count * 4, kernels)
        self.later = nn.ModuleList(nn.Linear(4 * kernels, kernels) for _ in range(layers - 1))
        for layer in (self.first, *self.later):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.constant_(layer.bias, 0.01)
        self.dropout, self.logits = Dropout(config.dropout, kernels), Logits(kernels, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        # The first layer is bilinear in the fields' 2-vectors, so the stack of products is never made.
        patches = functional.pad(x.vectors, (0, self.padding)).unflatten(2, (-1, 2)).transpose(1, 2).flatten(2)
        kernels = self.first.weight.T.unflatten(0, (-1, 2, 2))
        forms = kernels.new_zeros(self.pairs.fields, self.pairs.fields, *kernels.shape[1:])
        forms = forms.index_put((self.pairs.first, self.pairs.second), kernels).permute(0, 2, 4, 1, 3)
        halves = (patches @ forms.flatten(2).flatten(0, 1)).view(len(patches), -1, patches.shape[2])
        maps = (patches @ halves.mT).unflatten(2, (patches.shape[1], -1)).transpose(1, 2)
        maps = (maps + self.first.bias).relu_()  # (batch, rows, columns, kernels)
        for layer in self.later:
            maps = layer(maps.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3)).relu_()
        return x.first_order + self.logits(self.dropout(maps.flatten(1)))
