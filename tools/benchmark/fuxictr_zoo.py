"""Trains FuxiCTR 1.2.2's models by their own loop, from batches held in memory. Runs in the peers' environment.

It answers each line of input, a JSON list of `time_model`'s arguments, with a line of output.
"""

import json
import signal
import sys
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # every optimiser imports it, which takes seconds
from stopwatch import LONGEST_STEP, Timing, in_own_process, time_steps

sys.path.insert(0, str(Path(sys.prefix, "zoo")))

from fuxictr.features import FeatureMap
from fuxictr.pytorch import models


def _give_up(*_: object) -> None:
    raise TimeoutError


def time_model(folder: str, name: str, options: dict, seconds: float) -> Timing:
    job, stored = json.loads(Path(folder, "peer_job.json").read_text()), np.load(Path(folder, "peer_rows.npz"))
    features, columns = FeatureMap("zoo", folder), {field: stored[field] for field in job["tables"]}
    for field, rows in job["tables"].items():
        features.feature_specs[field] = {"source": "", "type": "categorical", "vocab_size": rows}
        if columns[field].ndim > 1:
            padded = {"vocab_size": rows + 1, "max_len": columns[field].shape[1], "encoder": "MaskedAveragePooling"}
            features.feature_specs[field] |= {"type": "sequence", **padded}
    features.num_fields = len(columns)
    features.set_feature_index()
    ids, labels = torch.tensor(np.column_stack(list(columns.values()))), torch.tensor(stored["label"])
    penalty = "regularizer" if name in ("LR", "FM", "FFM", "FFMv2", "FwFM", "FmFM") else "embedding_regularizer"
    settings = {"embedding_dim": job["embedding_dim"], penalty: job["l2"], "optimizer": "adam", "verbose": 0}
    model = getattr(models, name)(
        features, loss="binary_crossentropy", metrics=["AUC"], model_root=folder, **settings | options
    )
    for mask in (weight for weight in model.parameters() if weight.dtype == torch.uint8):
        mask.data = mask.data.bool()  # torch no longer takes masks of bytes
    # What `fit_generator` sets up, less validation and saving, which neither side's time includes.
    model._max_gradient_norm, model._total_batches, model._stop_training = 10.0, 0, False
    model._every_x_batches = model._batches_per_epoch = sys.maxsize
    batches = cycle(zip(ids.split(job["batch_size"]), labels.split(job["batch_size"]), strict=True))

    def step() -> int:
        signal.alarm(LONGEST_STEP)  # a step that is cut short counts as done, which flatters FuxiCTR
        with suppress(TimeoutError):
            model.train_one_epoch([batch := next(batches)], 0)
        signal.alarm(0)
        return len(batch[1])

    signal.signal(signal.SIGALRM, _give_up)
    return time_steps(step, seconds)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(in_own_process(time_model, *json.loads(line))), flush=True)
