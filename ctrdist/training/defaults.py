"""The settings that `auto` stands for, worked out from the hardware and the data's size."""

import math
from collections.abc import Sequence

from ctrdist.config import Config, ModelChoice
from ctrdist.config.job import RANKING_METRICS
from ctrdist.data.encoding.encoder import Lineage
from ctrdist.errors import ConfigError, InstallError
from ctrdist.models import EmbeddingConfig, Tower, choose_tower
from ctrdist.schema import Fields, Schema
from ctrdist.training.machines import Machine, room

COMPILE_FROM_ROWS = 10_000_000
_SMALL_TABLE_BYTES, _SMALL_WIDE_TABLES_BYTES = 1_000_000, 32_000_000
_PRIOR_PRECISION = {"click": 100, "grades": 4, "rating": 20}
_PAIRS_TO_RANK, _PAIRS_IN_A_VALIDATION, _FEWEST_RANKED = 30_000_000, 2_000_000, 32
_RATINGS_BOOST = 10.0  # a bias for a rating has far to move, and each user has few rows
_LEAST_WARM_FACTOR = 0.1  # so that a model of many days still follows change
_STRONGEST_L2 = 0.02  # much beyond this, embeddings never leave zero


def resolve_hardware(config: Config, machines: Sequence[Machine], earlier_precision: str | None = None) -> Config:
    """Checks the model's options, and fills in them, the task and the precision. It needs the device, and no data."""
    config, (_, options) = config.with_task(), choose_tower(config.model)
    if config.train.cuda_graphs and (config.cluster.device, config.cluster.workers) != ("cuda", 1):
        raise ConfigError("train.cuda_graphs needs one worker on a GPU; set it to false")
    if (config.train.compile or config.train.cuda_graphs) and not _all_have("compiler", config, machines):
        raise InstallError("train.compile needs a C++ compiler and Python's headers; install them, or set it to auto")
    precision = (
        config.train.precision
        or earlier_precision
        or ("bfloat16" if _all_have("bfloat16", config, machines) else "float32")
    )
    return config.model_copy(
        update={
            "model": ModelChoice(name=config.model.name, **options.model_dump(mode="json")),
            "train": config.train.model_copy(update={"precision": precision}),
        }
    )


def resolve_for_data(
    config: Config, schema: Schema, rows: int, machines: Sequence[Machine], lineage: Lineage | None = None
) -> Config:
    """Fills in the rest. Nothing here may depend on the worker count."""
    # A warm start goes on as if with all the rows so far, and lets the new ones move it by about their share of those.
    in_all, earlier = (max(lineage.rows, rows), lineage.earlier_rows) if lineage else (rows, 0)
    # Early stopping usually ends a run within a few epochs.
    expected_rows = rows * (config.train.epochs if config.train.patience is None else min(config.train.epochs, 3))
    tower, _ = choose_tower(config.model)
    compiles = expected_rows >= COMPILE_FROM_ROWS and not tower.documents  # their lengths vary from batch to batch
    prior = _PRIOR_PRECISION[str(config.task)]
    automatic = {
        "train": {
            "batch_size": min(max(2 ** round(math.log2(in_all / 128)), 32), 4096),
            "compile": (compiles or config.train.cuda_graphs) and _all_have("compiler", config, machines),
            "warm_factor": config.train.warm_start and max(round(1 - earlier / in_all, 3), _LEAST_WARM_FACTOR),
            "ranked_users": _ranked_users(config, tower, schema),
        },
        # One Gaussian prior for any amount of data: the loss is a mean, so its weight falls with the rows.
        "tables": {
            "l2": min(prior / in_all, _STRONGEST_L2),
            "dense_below": _dense_below(config, schema),
            "dense_boost": _RATINGS_BOOST if config.task == "rating" else 1.0,
        },
    }
    sections = {}
    for name, values in automatic.items():
        section = getattr(config, name)
        sections[name] = section.model_copy(update={k: v for k, v in values.items() if getattr(section, k) is None})
    return config.model_copy(update=sections)


def _all_have(ability: str, config: Config, machines: Sequence[Machine]) -> bool:
    return all(getattr(each, ability)[config.cluster.device] for each in machines if room(each, config.cluster))


def _ranked_users(config: Config, tower: type[Tower], schema: Schema) -> int:
    if not schema.items:
        return 0
    if tower.compares_documents:
        return _FEWEST_RANKED * (config.train.monitor in RANKING_METRICS)
    return max(_PAIRS_TO_RANK // schema.items, _FEWEST_RANKED)


def users_in_a_validation(config: Config, schema: Schema) -> int:
    """While training, items are ranked only if the monitor needs it, and for fewer users."""
    if config.train.monitor not in RANKING_METRICS or not schema.items:
        return 0
    return min(config.train.ranked_users or 0, max(_PAIRS_IN_A_VALIDATION // schema.items, _FEWEST_RANKED))


def _dense_below(config: Config, schema: Schema) -> int:
    """Field-aware rows are so wide that a few hundred ids would count as large, and on little data those overfit."""
    tower, options = choose_tower(config.model)
    vectors = tower.vectors_per_id(options, Fields.of(schema, keep_sequences=tower.reads_sequences))
    if vectors > 1 and isinstance(options, EmbeddingConfig):
        in_all = 4 * vectors * options.embedding_dim * sum(schema.tables.values())
        return _SMALL_WIDE_TABLES_BYTES if in_all < _SMALL_WIDE_TABLES_BYTES else _SMALL_TABLE_BYTES
    return _SMALL_TABLE_BYTES
