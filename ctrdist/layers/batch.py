"""Layers whose result depends on the batch, written so that it does not depend on how workers divide it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.workers import sum_over_workers

_MASK_WINDOWS = 2**16


@dataclass
class BatchState:
    """What the training loop tells these layers before each step. The defaults suit a tower used on its own."""

    shared: bool = False
    """Whether other workers hold parts of this batch."""
    filler: bool = False
    """Whether this worker's rows are filler, which must not count."""
    single_row: bool = False
    """Whether the whole batch is one row."""
    row_keys: Tensor | None = None
    """A random non-negative integer for each row, which the row would get on any worker."""
    masks_drawn: int = 0
    momentum: float = 0.1
    """This batch's share in batch norm's running statistics."""

    def attach(self, tower: nn.Module) -> None:
        for module in tower.modules():
            if isinstance(module, BatchNorm | Dropout):
                module.state = self


class BatchNorm(nn.BatchNorm1d):
    """Batch norm over the global batch, for (batch, features) or (batch, features, length)."""

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.state = BatchState()

    def forward(self, x: Tensor) -> Tensor:
        # One row has no variance, so it is normalised as in evaluation.
        learning = self.training and not self.state.single_row
        if learning and self.state.shared:
            return self._across_workers(x)
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(x, *statistics, self.weight, self.bias, learning, self.state.momentum)

    def _across_workers(self, x: Tensor) -> Tensor:
        flat = x.float().movedim(1, -1)
        others = tuple(range(flat.ndim - 1))
        local_mean = flat.mean(others)
        centred = flat - local_mean
        # Centring first and combining in float64 keeps the variance exact when it is far below the mean.
        mean64 = local_mean.double()
        moments = torch.stack([torch.ones_like(mean64), mean64, centred.square().mean(others) + mean64.square()])
        count, total, squares = sum_over_workers(moments * (0 if self.state.filler else x.numel() // x.shape[1]))
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        with torch.no_grad():
            assert self.running_mean is not None and self.running_var is not None
            self.running_mean.lerp_(mean.float(), self.state.momentum)
            self.running_var.lerp_((variance * count / (count - 1)).float(), self.state.momentum)
        scale = self.weight * (variance + self.eps).rsqrt().float()
        shift = self.bias + (mean64 - mean).float() * scale
        return torch.addcmul(shift, centred, scale).movedim(-1, 1).to(x.dtype)


class Dropout(nn.Module):
    """Dropout that draws no numbers per unit: each row's mask is a window, chosen by its key, on one long mask."""

    pattern: Tensor

    def __init__(self, rate: float, units: int) -> None:
        """`units` is the most values that one row will hold."""
        super().__init__()
        self.rate = rate
        self.state = BatchState()
        kept = torch.randperm(_MASK_WINDOWS + units) >= round(rate * (_MASK_WINDOWS + units))
        self.register_buffer("pattern", kept / (1 - rate), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        keys = self.state.row_keys
        if keys is None:
            keys = torch.randint(2**31, (len(x),), device=x.device)
        # A layer that is called twice in a step must not repeat its mask.
        self.state.masks_drawn += 1
        starts = (keys + self.state.masks_drawn * (keys >> 16 | 1)) % _MASK_WINDOWS
        windows = self.pattern.to(x.dtype).unfold(0, x.shape[1:].numel(), 1)
        return x * windows[starts].view_as(x)
