"""The layouts and features of known data sets."""

from pathlib import Path
from typing import Any

from ctrdist.config import DataConfig, Source, validate
from ctrdist.data.libfm import LABEL, libfm_columns
from ctrdist.data.reading import reading
from ctrdist.errors import ConfigError, DataError, suggestion

CRITEO_COUNTS = tuple(f"I{number}" for number in range(1, 14))
CRITEO_IDS = tuple(f"C{number}" for number in range(1, 27))

_CRITEO = {
    "label": "label",
    "columns": ("label", *CRITEO_COUNTS, *CRITEO_IDS),
    "features": dict.fromkeys(CRITEO_COUNTS, "log_buckets") | dict.fromkeys(CRITEO_IDS, "categorical"),
    "min_count": 10,
}

_AVAZU_IDS = (
    *("C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain", "app_category"),
    *("device_id", "device_ip", "device_model", "device_type", "device_conn_type"),
    *(f"C{number}" for number in range(14, 22)),
)
_AVAZU = {
    "label": "click",
    "features": {
        part: {"type": part, "column": "hour", "format": "%y%m%d%H"} for part in ("hour", "weekday", "weekend")
    }
    | dict.fromkeys(_AVAZU_IDS, "categorical"),
    "min_count": 2,
}


def _libfm(config: DataConfig, training_files: list[Path]) -> dict[str, Any]:
    label = config.label or LABEL
    for path in training_files:
        with reading(path):
            columns = config.columns or libfm_columns(path, config.encoding or "utf-8")
        if columns:
            fields = [name for name in columns if name not in (label, LABEL)]
            features = dict.fromkeys(fields, "categorical")
            return {
                "format": "libfm",
                "label": label,
                "columns": (label, *fields),
                "features": features,
                "min_count": 1,
            }
    raise DataError(f"{training_files[0]} has no rows")


def describe_source(config: DataConfig, training_files: list[Path]) -> Source:
    """Lays the user's settings over the preset's. A feature set to null is left out."""
    preset: dict[str, Any] = {}
    if config.preset == "libfm":
        preset = _libfm(config, training_files)
    elif config.preset:
        preset = {"criteo": _CRITEO, "avazu": _AVAZU}[config.preset]
    given = config.model_dump(include={"encoding", "label", "columns", "min_count"}, exclude_none=True)
    if config.label and "columns" in preset:
        preset = preset | {"columns": [config.label if name == preset["label"] else name for name in preset["columns"]]}
    inherited = preset.get("features", {})
    for name, feature in config.features.items():
        if feature is None and name not in inherited:
            hint = suggestion(name, inherited) if inherited else "give it one, such as categorical"
            raise ConfigError(f"data.features.{name} has no type, and no preset feature has that name; {hint}")
    features = {name: feature for name, feature in (inherited | config.features).items() if feature is not None}
    return validate(Source, preset | given | {"features": features}, "data")
