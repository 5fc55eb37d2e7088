"""The reference job on FuxiCTR's layers, loader and training loop. Runs in the peers' environment."""

import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

# Only the Parquet loaders use these, though all import them.
sys.modules |= {name: ModuleType(name) for name in ("ray", "polars") if find_spec(name) is None}
# ruff: noqa: E402

from fuxictr.features import FeatureMap
from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
from fuxictr.pytorch.layers import FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from torch import Tensor


class DeepFM(BaseModel):
    """FuxiCTR's package has the layers of DeepFM but not the model, so it is put together here."""

    def __init__(self, features: FeatureMap, job: dict[str, Any], folder: Path, gpu: int = -1) -> None:
        super().__init__(
            features, embedding_regularizer=job["l2"], metrics=["AUC"], model_root=str(folder), verbose=0, gpu=gpu
        )
        self.tables = FeatureEmbedding(features, job["embedding_dim"])
        self.low_order = FactorizationMachine(features)
        options = {"dropout_rates": job.get("dropout", 0), "batch_norm": job.get("batch_norm", False)}
        self.high_order = MLP_Block(features.sum_emb_out_dim(), job["hidden"], output_dim=1, **options)
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()
        self.model_to_device()

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        ids = self.get_inputs(batch)
        vectors = self.tables(ids)
        return {"y_pred": self.output_activation(self.low_order(ids, vectors) + self.high_order(vectors.flatten(1)))}


def main(folder: Path, gpu: int = -1) -> None:
    job = json.loads((folder / "peer_job.json").read_text())
    features = FeatureMap("reference", str(folder))
    features.labels, features.default_emb_dim = ["label"], job["embedding_dim"]
    for name, rows in job["tables"].items():
        features.features[name] = {"source": "", "type": "categorical", "vocab_size": rows}
    features.num_fields = features.get_num_fields()
    features.set_column_index()
    # The npz loader, because the Parquet one starts Ray with its default network settings.
    loader = NpzDataLoader(features, str(folder / "peer_rows.npz"), batch_size=job["batch_size"], shuffle=True)
    model = DeepFM(features, job, folder, gpu)
    # What `fit` sets up, less validation and saving, which no side's time includes.
    model._max_gradient_norm, model._total_steps, model._stop_training = 10.0, 0, False
    model._eval_steps = sys.maxsize
    rates = []
    for _ in range(job["epochs"]):
        started = time.perf_counter()
        model.train_epoch(loader)
        rates.append(loader.num_samples / (time.perf_counter() - started))
    print(json.dumps(rates))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
