"""Fully connected layers."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.layers.batch import BatchNorm, Dropout
from ctrdist.layers.dense import Linear

Activation = Literal["relu", "tanh", "sigmoid", "gelu", "prelu", "dice", "none"]


class Dice(nn.Module):
    """A PReLU whose bend is smooth and lies at the batch's mean (Zhou et al., KDD 2018)."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.norm, self.slope = BatchNorm(units), nn.Parameter(torch.zeros(units))
        self.norm.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        share = self.norm(x).sigmoid()
        return x * (share + (1 - share) * self.slope)


class Tanh(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == torch.float32:  # where torch's own takes twice as long
            return torch.add(-1, (2 * x).sigmoid_(), alpha=2)
        return x.tanh()


_ACTIVATIONS: dict[str, Callable[[int], nn.Module]] = {
    "relu": lambda _: nn.ReLU(inplace=True),
    "tanh": lambda _: Tanh(),
    "sigmoid": lambda _: nn.Sigmoid(),
    "gelu": lambda _: nn.GELU(),
    "prelu": nn.PReLU,
    "dice": Dice,
    "none": nn.Identity,
}
"""Each makes an activation for a number of units."""


class MLP(nn.Sequential):
    """Hidden layers, from (batch, inputs) to (batch, width). `linear` is called with inputs, units and a bias flag."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        normalise_inputs: bool = False,
        activation: Activation = "relu",
        linear: Callable[[int, int, bool], nn.Module] = Linear,
    ) -> None:
        super().__init__()
        self.width = inputs
        if normalise_inputs:
            self.add_module("norm", BatchNorm(inputs))
        for number, units in enumerate(hidden):
            # Batch norm cancels a bias. Its gradient would be rounding noise, which Adam scales up to full steps.
            self.add_module(f"linear{number}", layer := linear(self.width, units, not batch_norm))
            if batch_norm:
                self.add_module(f"norm{number}", BatchNorm(units))
            left: Activation = activation
            if isinstance(layer, Linear) and activation == "relu" and not batch_norm:
                layer.rectifies, left = True, "none"
            self.add_module(f"activation{number}", _ACTIVATIONS[left](units))
            if dropout:
                self.add_module(f"dropout{number}", Dropout(dropout, units))
            self.width = units

    def beside(self, shared: Tensor, own: Tensor) -> Tensor:
        """Of inputs that are `shared` and then `own`, where a row of the first stands for a run of the second's."""
        runs, layers = own.unflatten(0, (shared.shape[0], -1)), list(self)
        if not (layers and isinstance(first := layers[0], Linear)):
            return self(torch.cat([shared.unsqueeze(1).expand(-1, runs.shape[1], -1), runs], 2).flatten(0, 1))
        for_shared, for_own = first.weight.split([shared.shape[1], own.shape[1]], 1)
        x = functional.linear(runs, for_own) + functional.linear(shared, for_shared, first.bias).unsqueeze(1)
        x = (x.relu_() if first.rectifies else x).flatten(0, 1)
        for layer in layers[1:]:
            x = layer(x)
        return x
