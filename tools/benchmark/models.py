"""Times each click model beside FuxiCTR's version of it, at the same sizes, on the same synthetic rows.

The shape is Criteo's: 39 fields, 900 thousand table rows, d 10, batch 1000. ctrdist's rate is the median over whole
epochs after the first; FuxiCTR's is the median over steps after the first.
"""

import json
import re
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from harness import HERE, PEERS, Peers, install_peers
from jobs import HIDDEN, export_for_peers, time_ours, time_peer, write_job

import ctrdist
from ctrdist.training.hardware import has_fast_bfloat16

DIM, BATCH = 10, 1000
MAX_IDS = 108_000  # gives 900 thousand table rows

_MLP, _DNN = {"hidden_units": HIDDEN}, {"dnn_hidden_units": HIDDEN}
_ATTENTION = _DNN | {"attention_layers": 3, "num_heads": 2, "attention_dim": 32}
_CNN = {"channels": [6, 8], "kernel_heights": [7, 7], "pooling_sizes": [2, 2], "recombined_channels": [1, 1]}
_ONN = ("ONN", _MLP | {"batch_norm": True})
# FuxiCTR's model, with the options that match ctrdist's defaults.
THEIRS: dict[str, tuple[str, dict[str, Any]]] = {
    "lr": ("LR", {}),
    "fm": ("FM", {}),
    "ffm": ("FFM", {}),
    "fwfm": ("FwFM", {"linear_type": "LW"}),
    "fmfm": ("FmFM", {}),
    "afm": ("AFM", {"attention_dim": 16}),
    "nfm": ("NFM", _MLP),
    "pnn": ("PNN", _MLP),
    "onn": _ONN,
    "faem": _ONN,
    "faenn": _ONN,
    "fibinet": ("FiBiNET", _MLP),
    "wide_deep": ("WideDeep", _MLP),
    "deepfm": ("DeepFM", _MLP),
    "xdeepfm": ("xDeepFM", _DNN | {"cin_layer_units": [32, 32]}),
    "autoint": ("AutoInt", _ATTENTION),
    "destine": ("DESTINE", _ATTENTION | {"net_dropout": 0, "att_dropout": 0, "use_wide": False}),
    "dcn": ("DCN", _DNN),
    "dcn_v2": ("DCNv2", {"model_structure": "parallel", "parallel_dnn_hidden_units": HIDDEN}),
    "fgcnn": ("FGCNN", _DNN | _CNN | {"conv_batch_norm": False}),
    "dlrm": ("DLRM", {"top_mlp_units": HIDDEN}),
    "masknet": ("MaskNet", _DNN),
}


def main(
    only: Annotated[str, typer.Option(help="Run the models whose names match this regular expression.")] = "",
    steps: Annotated[int, typer.Option(min=4, help="In each of three epochs.")] = 12,
    peer_seconds: Annotated[float, typer.Option(help="How long to time each of FuxiCTR's models.")] = 2,
    compiled: bool = False,
    peers: Peers = PEERS,
) -> None:
    precisions = ["bfloat16", "float32"] if has_fast_bfloat16("cpu") else ["float32"]
    print("| Model | FuxiCTR's | Rows/s |" + "".join(f" ctrdist, {each} | Ratio |" for each in precisions))
    print("|---" * (3 + 2 * len(precisions)) + "|")
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        job = write_job(Path(scratch, "job"), steps * BATCH, 3, MAX_IDS, DIM, BATCH)
        export_for_peers(job)
        timed: dict[str, float] = {}
        for model in (
            entry for entry in ctrdist.list_models() if entry["task"] == "click" and re.search(only, entry["name"])
        ):
            peer, options = THEIRS.get(model["name"], ("", {}))
            if peer and peer not in timed:
                arguments = [HERE / "fuxictr_zoo.py", job.parent, peer, json.dumps(options), peer_seconds]
                timed[peer] = time_peer([install_peers(peers), *arguments]).rows_per_second
            cells = [f"`{model['name']}`", peer, f"{timed[peer]:,.0f}" if peer else ""]
            choice = {"name": model["name"]} | ({"embedding_dim": DIM} if model["options"] else {})
            for precision in precisions:
                rate = time_ours(job, 1, precision, compiled, f"model={json.dumps(choice)}").rows_per_second
                cells += [f"{rate:,.0f}", f"{rate / timed[peer]:.1f}" if peer else ""]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
