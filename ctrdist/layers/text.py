"""Blocks for documents, as (documents, length, width) with a mask that is true for words."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.layers.embedded import Document
from ctrdist.layers.fused_reading import mean_of_rectified
from ctrdist.layers.operators import can_fuse


class WordConvolution(nn.Linear):
    """A convolution along the words, centred on each and zero beyond the document's ends."""

    def __init__(self, inputs: int, filters: int, window: int) -> None:
        super().__init__(window * inputs, filters)
        self.window = window
        nn.init.kaiming_normal_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """`x` must be zero where there is no word. The result is not."""
        # Read as an image with its channels last, which is how the words lie, so that nothing is copied.
        kernel = self.weight.view(self.out_features, 1, self.window, -1).permute(0, 3, 1, 2)
        image = functional.conv2d(x.mT.unsqueeze(2), kernel, self.bias, padding=(0, self.window // 2))
        return image.squeeze(2).mT[:, : x.shape[1]]


def mean_over_words(x: Tensor, mask: Tensor) -> Tensor:
    """(documents, width), and zero for an empty one."""
    shares = mask / mask.sum(1, keepdim=True).clamp_min(1).to(x.dtype)
    return (shares.unsqueeze(1) @ x).squeeze(1)


def pair_means(scores: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """For scores between two documents' words, each word's mean over the other's words."""
    return mean_over_words(scores.mT, columns), mean_over_words(scores, rows)


class Abstraction(nn.Module):
    """A convolution with ReLU, the mean over words and a dense layer with ReLU: from a document to one vector."""

    def __init__(self, inputs: int, filters: int, window: int, width: int) -> None:
        super().__init__()
        self.convolution, self.dense = WordConvolution(inputs, filters, window), nn.Linear(filters, width)
        nn.init.kaiming_normal_(self.dense.weight)
        nn.init.zeros_(self.dense.bias)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return torch.relu(self.dense(mean_over_words(self.convolution(x).relu(), mask)))

    def read(self, document: Document) -> Tensor:
        """The same for a document's own words. A CPU then multiplies each distinct word once."""
        if document.slots is None or not can_fuse(document.vectors) or torch.compiler.is_compiling():
            return self(document.words, document.mask)
        weight, bias = self.convolution.weight.unflatten(1, (self.convolution.window, -1)), self.convolution.bias
        return torch.relu(self.dense(mean_of_rectified(document.vectors, document.slots, document.mask, weight, bias)))
