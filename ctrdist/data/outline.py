"""The schema of data that has not been prepared, for configs that bound every table."""

import numpy as np

from ctrdist.config import DataConfig, Meaning, Source, validate
from ctrdist.data.encoding.encoder import Encoder
from ctrdist.schema import Schema

_USUAL_IDS = {"log_buckets": 200, "hour": 24, "weekday": 7, "weekend": 2}


def outline(config: DataConfig) -> Schema | None:
    """Each table at the largest that its options allow. None if only the data can tell a size."""
    features = {name: feature for name, feature in config.features.items() if feature}
    sizes = {name: f.max_size or _USUAL_IDS.get(f.type, 0) for name, f in features.items() if f.has_vocabulary}
    if config.scale or config.user or not (features and all(sizes.values())):
        return None
    source = validate(Source, config.model_dump(include=set(Meaning.model_fields)) | {"features": features}, "data")
    keys = {name: np.broadcast_to(np.uint64(0), size) for name, size in sizes.items()}
    edges = {name: np.zeros(f.buckets - 1) for name, f in features.items() if f.type == "quantile_buckets"}
    return Encoder(source, {}, keys, edges, {}).schema
