"""FuxiCTR's DeepFM on Frappe, from CSV files, in the manner of BARS. Runs in the peers' environment.

Its processor is called directly, which spares it starting Ray.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from fuxictr.preprocess import FeatureProcessor
from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
from fuxictr.pytorch.torch_utils import seed_everything
from fuxictr_peer import DeepFM

JOB = {"embedding_dim": 10, "hidden": [400, 400, 400], "batch_norm": True, "dropout": 0.2, "l2": 0.05}


class Reporting(DeepFM):
    def evaluate(self, *arguments: Any, **options: Any) -> Any:
        metrics = super().evaluate(*arguments, **options)
        print(f"valid auc {metrics['AUC']:.4f}", flush=True)
        return metrics


def main(folder: Path, seed: int) -> None:
    seed_everything(seed)
    columns = {"name": [f"f{n}" for n in range(10)], "dtype": "str", "type": "categorical", "active": True}
    processor = FeatureProcessor([columns], {"name": "label", "dtype": "float"}, "frappe", str(folder))
    raw = {name: processor.preprocess(processor.read_data(str(folder / f"{name}.csv"))) for name in ("train", "valid")}
    processor.fit(raw["train"], min_categr_count=1)
    features, loaders = processor.feature_map, {}
    for name, rows in raw.items():
        np.savez(folder / name, **processor.transform({column.name: column.to_numpy() for column in rows.collect()}))
        loaders[name] = NpzDataLoader(features, str(folder / f"{name}.npz"), batch_size=4096, shuffle=name == "train")
    features.default_emb_dim = JOB["embedding_dim"]
    Reporting(features, JOB, folder).fit(loaders["train"], epochs=100, validation_data=loaders["valid"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
