"""Which fields a model leans on, where its attention goes, and what its users are interested in."""

from pathlib import Path
from typing import Any

from ctrdist.api.models import FileName, Model, user_names
from ctrdist.api.runs import Run, load
from ctrdist.config import Overrides
from ctrdist.errors import ConfigError, RunError
from ctrdist.files import holds_other_files, write_json
from ctrdist.progress import Meter, Progress, silent
from ctrdist.serving.explanations.attention import attention_maps
from ctrdist.serving.explanations.importance import permutation_importance, sample_rows
from ctrdist.serving.explanations.interests import user_interests
from ctrdist.serving.explanations.pictures import write_pictures

NUMBERS = "explanation.json"
_ROWS, _ROWS_WITH_DOCUMENTS = 20_000, 1000


def explain(
    model: Model | FileName,
    rows: Any = None,
    output: FileName | None = None,
    overrides: Overrides = (),
    *,
    sample: int | None = None,
    repeats: int = 3,
    users: Any = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns the numbers. With an `output` folder, it also writes them there, with pictures and a page of both.

    `rows` are labelled. By default they are a run's validation rows, so that no choice is made on its test rows.
    """
    loaded = model if isinstance(model, Model) else load(model)
    folder, scorer = None if output is None else Path(output).expanduser(), loaded.predictor.scorer
    if repeats < 1 or (sample is not None and sample < 2):
        raise ConfigError("repeats must be at least 1, and the sample at least 2 rows")
    if folder and holds_other_files(folder, NUMBERS):
        raise RunError(f"{folder} exists and holds other files than an explanation's; choose another with -o")
    interests = user_interests(loaded, user_names(users))
    if rows is None and isinstance(loaded, Run) and not overrides and loaded.record["rows"]["valid"]:
        labelled = loaded.own_split("valid", (), progress)
    else:
        labelled = loaded.labelled(rows, overrides, (), progress)
    chosen = sample_rows(labelled, sample or (_ROWS_WITH_DOCUMENTS if scorer.network.tower.documents else _ROWS))
    found: dict[str, Any] = {"rows": len(chosen), "split": labelled.split, "repeats": repeats}
    found |= permutation_importance(scorer, chosen, repeats, Meter("Shuffling", progress))
    found |= {"attention": attention_maps(scorer, chosen), "interests": interests}
    if folder is None:
        return found
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / NUMBERS, found)
    write_pictures(folder, loaded.path.name, found)
    return found | {"output": str(folder)}
