"""Trains recipes over seeds or folds, and prints the mean and standard deviation of their metrics as a table."""

import statistics
from pathlib import Path
from typing import Annotated

import typer

import ctrdist

METRICS = {"AUC": "auc", "log loss": "logloss"}
THRESHOLD_METRICS = {"RMSE": "rmse", "accuracy": "accuracy", "precision": "precision", "recall": "recall", "F1": "f1"}


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}".replace("0.", ".")


def main(
    recipes: list[Path],
    output: Annotated[Path, typer.Option(help="Where the runs go. Finished ones are reused.")],
    overrides: Annotated[list[str] | None, typer.Option("--set", help="key=value, for every run.")] = None,
    repeats: Annotated[int, typer.Option(min=2)] = 3,
    vary: Annotated[str, typer.Option(help="The key that counts the repeats, such as data.split.fold.")] = "train.seed",
    all_metrics: bool = False,
) -> None:
    shown = METRICS | (THRESHOLD_METRICS if all_metrics else {})
    header = ["Recipe", "Validation AUC", *(f"Test {name}" for name in shown), "Test AUC, less the first's"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    first: list[float] = []
    for recipe in recipes:
        runs = [
            ctrdist.train(
                recipe, [*(overrides or ()), f"{vary}={n}", f"output={output / f'{recipe.stem}-{n}'}"]
            ).metrics
            for n in range(repeats)
        ]
        aucs = [run["test"]["auc"] for run in runs]
        first = first or aucs
        cells = [f"`{recipe.stem}`", spread([run["valid"]["auc"] for run in runs])]
        cells += [spread([run["test"][key] for run in runs]) for key in shown.values()]
        cells.append("" if first is aucs else spread([ours - theirs for ours, theirs in zip(aucs, first, strict=True)]))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
