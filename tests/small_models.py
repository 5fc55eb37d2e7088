"""Options that make each model small enough for a quick test."""

from ctrdist.config.tasks import usual_task
from ctrdist.models import TOWERS

CLICK_TOWERS = {name: tower for name, tower in TOWERS.items() if usual_task(name) == "click"}
RECOMMENDERS = [name for name in TOWERS if name not in CLICK_TOWERS]

_SMALL = {
    "embedding_dim": 4,
    "hidden": (8, 6),
    "second_hidden": (4,),
    "head_hidden": (5,),
    "gate_hidden": (3,),
    "bottom_hidden": (6,),
    "fm_hidden": (6,),
    "blocks": (12, 8),
    "maps": (2, 3),
    "kernel_height": 3,
    "attention_dim": 4,
    "attention_layers": 2,
    "heads": 2,
    "fm_vectors": 2,
    "linear_vectors": 3,
    "filters": 4,
    "kernels": 5,
    "slices": 2,
}
_REFINEMENT = {"attention_dim": 4, "maps": (2, 2), "context_hidden": (6,)}


def small(name, **options):
    known = TOWERS[name].Config.model_fields
    chosen = {key: value for key, value in _SMALL.items() if key in known}
    if name in ("autoint_apg", "wukong"):
        chosen["rank"] = 3
    if name == "accdn":
        chosen["blocks"] = 2
    if (refine := options.pop("refine", {} if name in ("frnet", "frcnn_f") else None)) is not None:
        chosen["refine"] = _REFINEMENT | refine
    elif "refine" in known:
        chosen["refine"] = None
    return {"name": name} | chosen | options
