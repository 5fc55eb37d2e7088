"""FuxiCTR's encoding of a raw file, and then its prediction. Runs in the peers' environment.

Encoding is timed twice: as FuxiCTR does it, through Ray to a Parquet file; and by calling its processor directly.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import ray
from fuxictr.preprocess.build_dataset import transform
from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
from fuxictr_peer import DeepFM
from fuxictr_prepare import criteo_processor


def main(train: str, new: str, folder: str) -> None:
    processor = criteo_processor(folder)
    processor.fit(processor.preprocess(processor.read_data(train, sep="\t")), min_categr_count=1)
    features, encoded = processor.feature_map, str(Path(folder, "rows.npz"))
    features.default_emb_dim = 16
    model = DeepFM(features, {"l2": 0, "embedding_dim": 16, "hidden": [400, 400, 400]}, Path(folder))
    started = time.perf_counter()
    raw = processor.preprocess(processor.read_data(new, sep="\t")).collect()
    np.savez(encoded, **processor.transform({column.name: column.to_numpy() for column in raw}))
    seconds = {"direct": time.perf_counter() - started}
    started = time.perf_counter()
    model.predict(NpzDataLoader(features, encoded, batch_size=4096))
    seconds["prediction"] = time.perf_counter() - started
    # FuxiCTR would start Ray itself, with its default network settings. The caller's environment has ours.
    ray.init(address="local", include_dashboard=False, _temp_dir=os.environ["HOME"])
    started = time.perf_counter()
    transform(processor, processor.preprocess(processor.read_data(new, sep="\t")), "test")
    seconds["stock"] = time.perf_counter() - started
    Path(folder, "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
