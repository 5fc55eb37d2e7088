"""Fully connected layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from ctrdist.layers.batch import BatchNorm, Dropout

Activation = Literal["relu", "tanh", "gelu", "none"]

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "none": nn.Identity,
}


class MLP(nn.Sequential):
    """Hidden layers, from (batch, inputs) to (batch, width)."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        self.width = inputs
        for number, units in enumerate(hidden):
            # Batch norm cancels a bias. Its gradient would be rounding noise, which Adam scales up to full steps.
            self.add_module(f"linear{number}", nn.Linear(self.width, units, bias=not batch_norm))
            if batch_norm:
                self.add_module(f"norm{number}", BatchNorm(units))
            self.add_module(f"activation{number}", _ACTIVATIONS[activation]())
            if dropout:
                self.add_module(f"dropout{number}", Dropout(dropout, units))
            self.width = units


class Logits(nn.Linear):
    """A tower's last layer, in float32 whatever precision the others use. `Network` adds the bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.to(self.weight.dtype))
