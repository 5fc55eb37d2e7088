"""FuxiCTR's encoding of a raw file, and then its prediction. Runs in the peers' environment.

Its processor is called directly. FuxiCTR would call it through Ray and a Parquet file, which takes longer.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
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
    encoding = time.perf_counter() - started
    scores = model.predict(NpzDataLoader(features, encoded, batch_size=4096))
    print(json.dumps({"rows": len(scores), "encoding": encoding, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
