"""Trains one of FuxiCTR 1.2.2's models by its own loop, from batches held in memory. Runs in the peers' environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(sys.prefix, "zoo")))

from fuxictr.features import FeatureMap
from fuxictr.pytorch import models


def main(folder: Path, name: str, options: dict, seconds: float) -> None:
    job = json.loads((folder / "peer_job.json").read_text())
    features = FeatureMap("zoo", str(folder))
    for field, rows in job["tables"].items():
        features.feature_specs[field] = {"source": "", "type": "categorical", "vocab_size": rows}
    features.num_fields = len(job["tables"])
    features.set_feature_index()
    stored = np.load(folder / "peer_rows.npz")
    ids, labels = torch.tensor(np.stack([stored[field] for field in job["tables"]], 1)), torch.tensor(stored["label"])
    penalty = "regularizer" if name in ("LR", "FM", "FFM", "FFMv2", "FwFM", "FmFM") else "embedding_regularizer"
    settings = {"embedding_dim": job["embedding_dim"], penalty: job["l2"], "optimizer": "adam", "verbose": 0}
    model = getattr(models, name)(
        features, loss="binary_crossentropy", metrics=["AUC"], model_root=str(folder), **settings | options
    )
    for mask in (weight for weight in model.parameters() if weight.dtype == torch.uint8):
        mask.data = mask.data.bool()  # torch no longer takes masks of bytes
    # What `fit_generator` sets up, less validation and saving, which neither side's time includes.
    model._max_gradient_norm, model._total_batches, model._stop_training = 10.0, 0, False
    model._every_x_batches = model._batches_per_epoch = sys.maxsize
    rates: list[float] = []
    for batch in zip(ids.split(job["batch_size"]), labels.split(job["batch_size"]), strict=True):
        started = time.perf_counter()
        model.train_one_epoch([batch], 0)
        rates.append(job["batch_size"] / (time.perf_counter() - started))
        if len(rates) > 3 and len(rates[1:]) * job["batch_size"] / np.median(rates) > seconds:
            break
    print(json.dumps(rates))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]), float(sys.argv[4]))
