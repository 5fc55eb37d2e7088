"""FuxiCTR's own preparation of a Criteo log, under BARS's settings. Runs in the peers' environment."""

import os
import sys

import ray
from fuxictr.datasets.criteo import CustomizedFeatureProcessor
from fuxictr.preprocess import build_dataset


def criteo_processor(folder: str) -> CustomizedFeatureProcessor:
    counts = {"name": [f"I{n}" for n in range(1, 14)], "dtype": "float", "preprocess": "convert_to_bucket"}
    ids = {"name": [f"C{n}" for n in range(1, 27)], "dtype": "str"}
    features = [column | {"type": "categorical", "active": True} for column in (counts, ids)]
    return CustomizedFeatureProcessor(features, {"name": "label", "dtype": "float"}, "criteo", folder)


def main(log: str, folder: str) -> None:
    # FuxiCTR would start Ray itself, with its default network settings. The caller's environment has ours.
    ray.init(address="local", include_dashboard=False, _temp_dir=os.environ["HOME"])
    build_dataset(criteo_processor(folder), train_data=log, data_format="csv", sep="\t", min_categr_count=10)
    print("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
