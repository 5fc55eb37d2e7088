"""Ways to weigh vectors by the others beside them."""

from typing import Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ctrdist.config import Settings
from ctrdist.layers.fused_attention import fused_attention
from ctrdist.layers.operators import can_fuse


class HeadsConfig(Settings):
    """The size of a `SelfAttention`."""

    attention_dim: PositiveInt = 16
    heads: PositiveInt = 1

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.attention_dim % self.heads:
            raise ValueError("heads must divide attention_dim")
        return self


class SelfAttention(nn.Module):
    """softmax(Q K') V in each head, from (batch, n, inputs) to (batch, n, width) (Vaswani et al., NeurIPS 2017).

    With `disentangled`, queries and keys are centred, and every row adds one more softmax, whose query comes from the
    mean input (Xu et al., CIKM 2021).
    """

    def __init__(
        self, inputs: int, width: int, heads: int = 1, *, scaled: bool = False, disentangled: bool = False
    ) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5 if scaled else 1.0
        self.query, self.key, self.value = (nn.Linear(inputs, width, bias=False) for _ in range(3))
        self.unary_query = nn.Linear(inputs, width, bias=False) if disentangled else None

    def forward(self, x: Tensor, residual: nn.Module | None = None) -> Tensor:
        """Adds `residual(x)`, which must be linear in each vector, without a bias."""
        if not can_fuse(x):
            return self._plain(x) if residual is None else self._plain(x) + residual(x)
        with torch.autocast("cpu", enabled=False):
            identity = torch.eye(self.value.in_features, dtype=torch.float32, device=x.device)
            added = torch.zeros_like(self.value.weight) if residual is None else residual(identity).T
            return self._fused(x.float(), added)

    def _fused(self, x: Tensor, residual: Tensor) -> Tensor:
        query, extra = self.scale * self.query.weight, None
        if self.unary_query is not None:
            mean = x.sum(1) / x.shape[1]  # unlike mean's, its gradient is not written out in full
            extra = (mean @ torch.cat([-query, self.scale * self.unary_query.weight]).T).unflatten(1, (2, -1))
        weights = torch.stack([query, self.key.weight, self.value.weight, residual])
        return fused_attention(x, weights.permute(2, 0, 1), self.heads, extra)

    def _plain(self, x: Tensor) -> Tensor:
        return (self.shares(x) @ self._by_head(self.value(x))).transpose(1, 2).flatten(2)

    def shares(self, x: Tensor) -> Tensor:
        """(batch, heads, n, n): how much of each vector's value goes to each."""
        keys = self._by_head(self.key(x)).mT

        def attend(queries: Tensor) -> Tensor:
            # On so few vectors, this is faster than scaled_dot_product_attention.
            return (self._by_head(self.scale * queries) @ keys).softmax(3)

        if self.unary_query is None:
            return attend(self.query(x))
        # Centring the keys too would shift a row's scores all alike, which softmax ignores.
        mean = x.mean(1, keepdim=True)
        return attend(self.query(x - mean)) + attend(self.unary_query(mean))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class InteractingLayers(nn.Module):
    """AutoInt's layers, x' = relu(attention(x) + W x), from (batch, fields, inputs) to (batch, fields, width)."""

    def __init__(
        self, inputs: int, width: int, heads: int, layers: int, *, scaled: bool, disentangled: bool = False
    ) -> None:
        super().__init__()
        sizes = [inputs] + [width] * (layers - 1)
        self.attentions = nn.ModuleList(
            SelfAttention(size, width, heads, scaled=scaled, disentangled=disentangled) for size in sizes
        )
        self.residuals = nn.ModuleList(nn.Linear(size, width, bias=False) for size in sizes)

    def forward(self, x: Tensor) -> Tensor:
        for attention, residual in zip(self.attentions, self.residuals, strict=True):
            x = attention(x, residual).relu_()
        return x


class SqueezeExcitation(nn.Module):
    """Scales each field of (batch, fields, dim) by a weight made from all fields' means (Hu et al., CVPR 2018)."""

    def __init__(self, fields: int, reduction: int = 3) -> None:
        super().__init__()
        self.squeeze = nn.Linear(fields, max(fields // reduction, 1))
        self.excite = nn.Linear(self.squeeze.out_features, fields)
        # Vectors start near zero, so with biases of any sign some of these ReLUs would start dead.
        nn.init.ones_(self.squeeze.bias)
        nn.init.constant_(self.excite.bias, 1.0)
        nn.init.uniform_(self.excite.weight, 0, 1 / self.squeeze.out_features)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(x.mean(2)).relu()).relu().unsqueeze(2)
