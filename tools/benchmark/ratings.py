"""Trains recipes for ratings over seeds, and prints their errors and their rankings as tables."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

import ctrdist
from ctrdist.data.preparation import prepare
from ctrdist.data.rows import LABELS
from ctrdist.scoring.scorer import Scorer

RANKING = ("hr@5", "hr@10", "hr@20", "hr@30", "ndcg@5", "ndcg@10", "ndcg@20", "ndcg@30")


def squared_errors(run: ctrdist.Run) -> np.ndarray:
    test, scorer = prepare(run.config.data).rows("test"), Scorer.load(run.path / "model", torch.device("cpu"))
    rows = test.read(np.arange(len(test.block_sizes)))
    return np.square(scorer.task.scores(scorer.outputs(rows)).astype(np.float64) - rows.array(LABELS))


def show(*cells: str | float) -> None:
    text = (cell if isinstance(cell, str) else f"{cell:.4f}".removeprefix("0") for cell in cells)
    print(f"| {' | '.join(text)} |", flush=True)


def main(
    recipes: list[Path],
    output: Annotated[Path, typer.Option(help="Where the runs go. Finished ones are reused.")],
    overrides: Annotated[list[str] | None, typer.Option("--set", help="key=value, for every run.")] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    ranking: Annotated[bool, typer.Option(help="Print the ranking metrics instead of the errors.")] = False,
) -> None:
    header = ["Validation MSE", "Test MSE", "Test MSE less the first's, with its 95% interval over rows"]
    header = ["Validation NDCG@10", *(key.upper() for key in RANKING), "MSE"] if ranking else header
    show("Recipe", *header)
    print("|---" * (1 + len(header)) + "|")
    first = None
    for recipe in recipes:
        settings = [[f"train.seed={n}", f"output={output / f'{recipe.stem}-{n}'}"] for n in range(seeds)]
        runs = [ctrdist.train(recipe, [*(overrides or ()), *each]) for each in settings]
        wanted = [("valid", "ndcg@10"), *(("test", key) for key in RANKING)] if ranking else [("valid", "mse")]
        means = [float(np.mean([run.metrics[split][key] for run in runs])) for split, key in [*wanted, ("test", "mse")]]
        if ranking:
            show(f"`{recipe.stem}`", *means)
            continue
        errors = np.mean([squared_errors(run) for run in runs], 0)
        first = errors if first is None else first
        gaps = errors - first
        interval = f"{gaps.mean():+.4f} ± {1.96 * gaps.std(ddof=1) / len(gaps) ** 0.5:.4f}".replace("0.", ".")
        show(f"`{recipe.stem}`", *means, "" if first is errors else interval)


if __name__ == "__main__":
    typer.run(main)
