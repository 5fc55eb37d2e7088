"""One page on runs, sweeps and benchmarks."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ctrdist.api.models import FileName
from ctrdist.api.runs import Run
from ctrdist.errors import ConfigError
from ctrdist.experiments.folders import record_of
from ctrdist.experiments.reports.benchmarks import benchmark_blocks
from ctrdist.experiments.reports.runs import runs_blocks
from ctrdist.experiments.reports.sweeps import sweep_blocks
from ctrdist.pages.page import Block, page_path, write_page
from ctrdist.progress import Progress, silent

MOST_RUNS = 24


def report(
    folders: FileName | Run | Sequence[FileName | Run],
    output: FileName = "report.html",
    *,
    by: str | Sequence[str] | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Writes a self-contained HTML page. `by` names the raw columns to slice by; by default, a few small ones."""
    listed = [folders] if isinstance(folders, str | PathLike | Run) else folders
    paths = dict.fromkeys(each.path if isinstance(each, Run) else Path(each).expanduser().absolute() for each in listed)
    page, columns = page_path(output), [by] if isinstance(by, str) else by and list(dict.fromkeys(by))
    sweeps = {path: record for path in paths if (record := record_of(path, "sweep"))}
    benchmarks = [path for path in paths if record_of(path, "benchmark")]
    runs = [Run(path) for path in paths if path not in sweeps and path not in benchmarks]
    if not paths or len(runs) > MOST_RUNS:
        raise ConfigError(f"a report takes 1 to {MOST_RUNS} runs, not {len(runs)}; to compare more, run a benchmark")
    if columns and not (runs or sweeps):
        raise ConfigError("by is for runs and sweeps; name one of the benchmark's runs as well")
    blocks: list[Block] = runs_blocks(runs, columns, progress) if runs else []
    for path, record in sweeps.items():
        blocks += sweep_blocks(path, record, columns, progress)
    for path in benchmarks:
        blocks += benchmark_blocks(path)
    write_page(page, "ctrdist report", blocks)
    return {"output": str(page), "runs": len(runs), "sweeps": len(sweeps), "benchmarks": len(benchmarks)}
