"""The mean attention between fields, in the units that FRCNN-F and FRNet refine embeddings with."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ctrdist.data.rows import Rows
from ctrdist.layers import SelfAttention
from ctrdist.layers.refinement import Refinement
from ctrdist.scoring.scorer import Scorer


def attention_maps(scorer: Scorer, rows: Rows) -> dict[str, Any] | None:
    """A matrix for each unit, whose row i is the shares of field i's attention. None if the model has no such unit."""
    units = {
        name: module
        for refinement in scorer.network.modules()
        if isinstance(refinement, Refinement)
        for name, unit in refinement.named_children()
        for module in unit.modules()
        if isinstance(module, SelfAttention)
    }
    if not units:
        return None
    totals: dict[str, Tensor] = {}

    def note(name: str, attention: SelfAttention, inputs: tuple[Tensor, ...]) -> None:
        totals[name] = totals.get(name, 0) + attention.shares(inputs[0]).sum((0, 1), dtype=torch.float64)

    with ExitStack() as hooks:
        for name, attention in units.items():
            hooks.enter_context(attention.register_forward_pre_hook(partial(note, name)))
        scorer.outputs(rows)
    matrices = {name: (total / total.sum(1, keepdim=True)).tolist() for name, total in totals.items()}
    return {"fields": [field.name for field in scorer.network.fields], "units": matrices}
