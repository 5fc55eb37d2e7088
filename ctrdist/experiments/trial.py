"""What runs in a trial's process."""

import traceback
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from ctrdist.cluster.trials import Outcome, Report
from ctrdist.config import load_config
from ctrdist.errors import CtrdistError
from ctrdist.progress import Event, Validated

if TYPE_CHECKING:
    from ctrdist.api.runs import Run

Work = Callable[[dict[str, Any], Report], Outcome]


def recording_failure(work: Work) -> Work:
    """A trial that raises has an outcome too, and leaves its process to the next one."""

    @wraps(work)
    def guarded(task: dict[str, Any], report: Report) -> Outcome:
        try:
            return {"status": "finished"} | work(task, report)
        except (CtrdistError, OSError) as error:
            return {"status": "failed", "error": str(error)}
        except Exception as error:
            traceback.print_exc()
            return {"status": "failed", "error": f"{type(error).__name__}: {error}".splitlines()[0]}

    return guarded


def train_in_slot(task: dict[str, Any], report: Report) -> "Run":
    """Trains `task["job"]` on the slot's `task["cpus"]` cores, which are none on a cluster."""
    import torch  # not above, since the process that directs the trials needs none

    from ctrdist.api.training import train

    job = load_config(task["job"])
    cpus = job.cluster.cpus_per_worker or max(task["cpus"] // job.cluster.workers, 1)
    torch.set_num_threads(cpus)

    def progress(event: Event) -> None:
        if isinstance(event, Validated):
            report(event.epoch, event.merit)

    return train(job, {"cluster.cpus_per_worker": cpus if job.cluster.uses_ray else None}, progress=progress)
