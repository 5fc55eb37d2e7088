"""Writes a synthetic click log in Criteo's layout, of any size, in constant memory."""

from pathlib import Path
from typing import Annotated

import typer

from ctrdist.cli.bars import progress_bars
from ctrdist.data.synthetic import write_criteo_log


def main(
    output: Annotated[Path, typer.Argument(help="A name ending in .gz or .zst is compressed.")],
    rows: Annotated[int, typer.Option(min=1)] = 1_000_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    max_ids: Annotated[int | None, typer.Option(min=1, help="Cap on a column's ids. By default, Kaggle's.")] = None,
) -> None:
    with progress_bars() as progress:
        write_criteo_log(output, rows, seed=seed, max_ids=max_ids, progress=progress)


if __name__ == "__main__":
    typer.run(main)
