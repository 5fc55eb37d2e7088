"""Times DeepFM on Frappe from the start of a command, with nothing prepared, to a validation AUC."""

import re
import tempfile
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from harness import CONFIGS, CTRDIST, HERE, PEERS, Peers, install_peers, print_row, seconds_until


def write_csv(root: Path, folder: Path) -> None:
    """FuxiCTR reads no libFM files. Converting them is not timed."""
    for name, published in (("train", "train"), ("valid", "validation")):
        names = ["label", *(f"f{n}" for n in range(10))]
        rows = pd.read_csv(next(root.glob(f"frappe.{published}.libfm*")), sep=" ", names=names)
        rows.assign(label=(rows["label"] > 0).astype(int)).to_csv(folder / f"{name}.csv", index=False)


def time_to(target: float, command: list[Any]) -> tuple[float | None, list[str]]:
    seen: list[float] = []

    def reached(line: str) -> bool:
        seen.extend(map(float, re.findall(r"valid auc ([\d.]+)", line)))
        return max(seen, default=0) >= target

    seconds = seconds_until(command, reached)
    return seconds, [f"{seconds:.1f}" if seconds else f"never; {max(seen):.4f} at best", str(len(seen))]


def main(
    root: Annotated[Path, typer.Argument(help="The folder of Frappe's libFM files.")],
    target: float = 0.984,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    peers: Peers = PEERS,
) -> None:
    print_row(["Seed", "FuxiCTR, seconds", "Epochs", "ctrdist, seconds", "Epochs", "Ratio"], heads=True)
    for seed in range(seeds):
        with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
            write_csv(root, Path(scratch))
            theirs, their_cells = time_to(target, [install_peers(peers), HERE / "fuxictr_frappe.py", scratch, seed])
            places = [f"data.root={root}", f"data.cache={scratch}/cache", f"output={scratch}/run"]
            settings = [*places, f"train.seed={seed}", "cluster.device=cpu"]
            ours, our_cells = time_to(target, [*CTRDIST, "train", CONFIGS / "frappe" / "deepfm.yaml", *settings])
        print_row([str(seed), *their_cells, *our_cells, f"{theirs / ours:.1f}" if theirs and ours else ""])


if __name__ == "__main__":
    typer.run(main)
