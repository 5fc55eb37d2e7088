"""Handing out a suite's runs, and measuring each for the comparison."""

from collections.abc import Iterable
from typing import Any

from ctrdist.api.runs import Run
from ctrdist.cluster.trials import Curve, Outcome, Report, Trial
from ctrdist.data.preparation import prepare
from ctrdist.experiments.trial import recording_failure, train_in_slot
from ctrdist.files import write_json
from ctrdist.progress import Note, Progress
from ctrdist.scoring.blocks import block_metrics
from ctrdist.tasks import Metrics

MEASURED = "blocks.json"


@recording_failure
def run_cell(task: dict[str, Any], report: Report) -> Outcome:
    """`task["hardware"]` goes with the run, since a benchmark may go on elsewhere."""
    run = train_in_slot(task, report)
    blocks = _blocks(run, ranking=task["ranking"]) if task["blocks"] else []
    write_json(run.path / MEASURED, {"ranking": task["ranking"], "hardware": task["hardware"], "blocks": blocks})
    return {"value": run.metrics["test"].get(task["metric"])}


def _blocks(run: Run, *, ranking: bool) -> list[Metrics]:
    config, store = run.config, run.cached_store or prepare(run.config.data)
    return block_metrics(run.predictor.scorer, store.rows("test"), (config.train.ranked_users or 0) * ranking)


class Queue:
    def __init__(self, arguments: dict[str, Any], progress: Progress) -> None:
        self._tasks, self._progress, self._ended = arguments["tasks"], progress, 0
        self._waiting = (Trial(number, task) for number, task in enumerate(self._tasks))

    def earlier_curves(self) -> Iterable[Curve]:
        return ()

    def next_trial(self) -> Trial | None:
        return next(self._waiting, None)

    def measured(self, trial: Trial, epoch: float, merit: float) -> None:
        """Each run keeps its own curves."""

    def ended(self, trial: Trial, outcome: Outcome) -> None:
        task, self._ended = trial.task, self._ended + 1
        value = outcome.get("value")
        result = outcome.get("error") or f"test {task['metric']} {'undefined' if value is None else f'{value:.4f}'}"
        self._progress(Note(f"{self._ended}/{len(self._tasks)}  {task['name']} {outcome['status']}: {result}"))
