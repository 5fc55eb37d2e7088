"""Times click models at each shape beside FuxiCTR's versions, at the same sizes, on the same synthetic data."""

import json
import multiprocessing
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from harness import HERE, PEERS, Peers, install_peers, print_row
from jobs import HIDDEN, export_for_peers, precisions
from shapes import SHAPES, write_shape
from steps import time_ours_briefly
from stopwatch import Timing, in_own_process

import ctrdist
from ctrdist.errors import InstallError

_MLP, _DNN = {"hidden_units": HIDDEN}, {"dnn_hidden_units": HIDDEN}
_ATTENTION = _DNN | {"attention_layers": 3, "num_heads": 2, "attention_dim": 32}
_CNN = {"channels": [6, 8], "kernel_heights": [7, 7], "pooling_sizes": [2, 2], "recombined_channels": [1, 1]}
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
    "onn": ("ONN", _MLP | {"batch_norm": True}),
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


@contextmanager
def zoo(peers: Path, seconds: float) -> Iterator[Callable[[Path, str], Timing | None]]:
    command = [install_peers(peers), HERE / "fuxictr_zoo.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def time_theirs(job: Path, model: str) -> Timing | None:
            assert process.stdout is not None
            print(json.dumps([str(job.parent), *THEIRS[model], seconds]), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            return Timing(*answer) if answer else None

        yield time_theirs


def time_ours(job: Path, choice: dict[str, Any], precision: str, seconds: float) -> tuple[Timing, float] | None:
    overrides = [f"model={json.dumps(choice)}", f"train.precision={precision}"]
    with suppress(InstallError):  # it does not fit
        return in_own_process(time_ours_briefly, job, overrides, seconds, start="forkserver")
    return None


def print_ratios(precision: str, ratios: dict[tuple[str, str], float]) -> None:
    models, shapes = (list(dict.fromkeys(names)) for names in zip(*ratios, strict=True))
    print()
    print_row([f"Times FuxiCTR's rate, in {precision}", *shapes], heads=True)
    for model in models:
        print_row([f"`{model}`", *(f"{ratios[model, each]:.1f}" if (model, each) in ratios else "" for each in shapes)])
    means = (statistics.geometric_mean(ratio for key, ratio in ratios.items() if key[1] == each) for each in shapes)
    print_row(["Geometric mean", *(f"{mean:.1f}" for mean in means)])
    mean, least = statistics.geometric_mean(ratios.values()), min(ratios.values())
    print(f"\nOver {len(ratios)} cases: a geometric mean of {mean:.2f}, and at least {least:.2f}")


def main(
    only: Annotated[str, typer.Option(help="Run the models whose names match this regular expression.")] = "",
    shapes: Annotated[str, typer.Option(help=f"The same for the shapes: {'; '.join(SHAPES)}.")] = "",
    shared: Annotated[bool, typer.Option(help="Leave out the models that FuxiCTR lacks.")] = False,
    seconds: Annotated[float, typer.Option(help="How long to time each case.")] = 1,
    peers: Peers = PEERS,
) -> None:
    multiprocessing.set_forkserver_preload(["__main__", "torch._dynamo"])
    models = [entry for entry in ctrdist.list_models() if entry["task"] == "click" and re.search(only, entry["name"])]
    ratios: dict[str, dict[tuple[str, str], float]] = {precision: {} for precision in precisions()}
    ours = [head for each in ratios for head in (f"ctrdist, {each}", "GB", "Share of the limit", "Ratio")]
    print_row(["Shape", "Model", "FuxiCTR, rows/s", "GB", *ours], heads=True)
    with zoo(peers, seconds) as time_theirs:
        for shape in filter(re.compile(shapes).search, SHAPES):
            with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
                export_for_peers(job := write_shape(Path(scratch, "job"), SHAPES[shape]))
                for model in (model for model in models if model["name"] in THEIRS or not shared):
                    name = model["name"]
                    theirs = time_theirs(job, name) if name in THEIRS else None
                    cells = [shape, f"`{name}`", *(theirs.cells() if theirs else ["too large" * (name in THEIRS), ""])]
                    choice = {"name": name} | ({"embedding_dim": SHAPES[shape].dim} if model["options"] else {})
                    for precision, found in ratios.items():
                        if not (timed := time_ours(job, choice, precision, seconds)):
                            cells += ["too large", "", "", ""]
                            continue
                        if theirs:
                            found[name, shape] = timed[0].rows_per_second / theirs.rows_per_second
                        cells += [*timed[0].cells(), f"{timed[1]:.0%}", f"{found[name, shape]:.1f}" if theirs else ""]
                    print_row(cells)
    for precision, found in ratios.items():
        if found:
            print_ratios(precision, found)


if __name__ == "__main__":
    typer.run(main)
