"""The optimiser of the dense weights, on torch's functional forms.

Torch's classes add a third of a millisecond to each step, and seconds of imports to the first.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

OPTIMIZER_STATE = {"adam": ("exp_avg", "exp_avg_sq"), "sgd": (), "adagrad": ("sum",), "rmsprop": ("square_avg",)}
"""What each keeps for a weight, in the weight's shape. If it keeps any, it also counts steps."""


class DenseOptimizer:
    """For weights that share a rate and a penalty. The other settings are torch's defaults."""

    def __init__(self, name: str, weights: Sequence[Tensor], l2: float) -> None:
        self._weights, names = [weight.detach() for weight in weights], OPTIMIZER_STATE[name]
        kept = [[torch.zeros_like(weight) for weight in self._weights] for _ in names]
        steps = [torch.zeros((), device=weight.device if name == "adam" else "cpu") for weight in self._weights]
        self.state = [
            dict(zip(("step", *names), each, strict=True)) for each in zip(steps, *kept, strict=True) if names
        ]
        """For each weight, the live tensors."""
        self._step = partial(_stepper(name, kept, steps), weight_decay=l2, maximize=False)

    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        self._step(self._weights, list(gradients), lr=rate)


def _stepper(name: str, kept: list[list[Tensor]], steps: list[Tensor]) -> Callable[..., None]:
    """Torch's function, given all but the weights, their gradients and the rates."""
    forms: dict[str, tuple[Callable[..., None], list[Any], dict[str, Any]]] = {
        "adam": (adam, [[], steps], {"fused": True, "amsgrad": False, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}),
        "adagrad": (adagrad, [steps], {"foreach": True, "lr_decay": 0, "eps": 1e-10}),
        "rmsprop": (
            rmsprop,
            [[], [], steps],
            {"foreach": True, "alpha": 0.99, "eps": 1e-8, "momentum": 0, "centered": False},
        ),
        "sgd": (sgd, [[None] * len(steps)], {"fused": True, "momentum": 0, "dampening": 0, "nesterov": False}),
    }
    function, rest, settings = forms[name]
    return lambda *given, **rates: function(*given, *kept, *rest, **settings, **rates)
