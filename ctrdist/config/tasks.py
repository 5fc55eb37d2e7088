"""Which task a job has, and what that and its model add to the `data` section."""

from typing import Any, Literal

from ctrdist.config.presets import PRESETS, RATED

TaskName = Literal["click", "grades", "rating"]

# The models that are not for clicks: each one's task, and the types of feature that it is built on.
_RECOMMENDERS: dict[str, tuple[TaskName, tuple[str, ...]]] = {
    "accdn": ("grades", ("interest", "match")),
    "ncf": ("grades", ()),
    "cfm": ("grades", ()),
    "cfn": ("grades", ("rated",)),
    "popular": ("grades", ("popularity",)),
    "rpdfm": ("rating", ("reviews",)),
    "convmf": ("rating", ("reviews",)),
    "carl": ("rating", ("reviews",)),
    "daml": ("rating", ("reviews",)),
    "pmf": ("rating", ()),
    "bias": ("rating", ()),
}


def usual_task(model: str) -> TaskName:
    return _RECOMMENDERS[model][0] if model in _RECOMMENDERS else "click"


def data_for(data: dict[str, Any], model: str, task: Any) -> dict[str, Any]:
    """Adds what a preset knows of its ratings, users and items, and the features that the model cannot do without."""
    rated = task in ("grades", "rating") or (task != "click" and (model in _RECOMMENDERS or data.get("scale")))
    if not (rated or model in _RECOMMENDERS):
        return data
    preset, given = str(data.get("preset")), data.get("features") or {}
    known = dict(RATED.get(preset, {}))
    drafts = {"match": {}, "rated": {}, "popularity": {}} | known.pop("features", {})
    if not rated:
        known.pop("scale", None)
    if not isinstance(given, dict):
        return data
    features = dict(given)
    for kind in _RECOMMENDERS[model][1] if model in _RECOMMENDERS else ():
        inherited = PRESETS.get(preset, {}).get("features", {})
        types = [_type_of(feature) for feature in (inherited | features).values()]
        options = features.get(kind, {})
        is_wanted = kind not in types and (kind != "match" or "interest" in types)
        if is_wanted and kind in drafts and isinstance(options, dict) and "type" not in options:
            features[kind] = {"type": kind} | drafts[kind] | options
    return known | data | {"features": features}


def _type_of(feature: Any) -> Any:
    return feature.get("type") if isinstance(feature, dict) else feature
