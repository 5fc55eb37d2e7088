"""The files, layouts and features of known data sets."""

from pathlib import Path
from typing import Any

from ctrdist.errors import suggestion

CRITEO_COUNTS = tuple(f"I{number}" for number in range(1, 14))
CRITEO_IDS = tuple(f"C{number}" for number in range(1, 27))

_AVAZU_IDS = (
    *("C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain", "app_category"),
    *("device_id", "device_ip", "device_model", "device_type", "device_conn_type"),
    *(f"C{number}" for number in range(14, 22)),
)
_FRAPPE_FIELDS = ("user", "item", "daytime", "weekday", "isweekend", "homework", "cost", "weather", "country", "city")
_GENRES = (
    *("unknown", "action", "adventure", "animation", "children", "comedy", "crime", "documentary", "drama", "fantasy"),
    *("film_noir", "horror", "musical", "mystery", "romance", "sci_fi", "thriller", "war", "western"),
)
_MOVIELENS = {
    "columns": ("user_id", "movie_id", "rating", "timestamp"),
    "label": "rating",
    "label_threshold": 4,
    "split": {"user": "user_id"},
}
_LIBFM = {"format": "libsvm", "label": "label", "min_count": 1}


def _ids(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, "categorical")


def _published_libfm(stem: str, *fields: str) -> dict[str, Any]:
    files = {"train": "train", "valid": "validation", "test": "test"}
    names = {split: f"{stem}.{word}.libfm*" for split, word in files.items()}
    return _LIBFM | names | {"columns": ("label", *fields), "features": _ids(*fields)}


PRESETS: dict[str, dict[str, Any]] = {
    "criteo": {
        "train": "train.txt*",
        "label": "label",
        "columns": ("label", *CRITEO_COUNTS, *CRITEO_IDS),
        "features": dict.fromkeys(CRITEO_COUNTS, "log_buckets") | _ids(*CRITEO_IDS),
        "min_count": 10,
    },
    "avazu": {
        "train": "train*",
        "label": "click",
        "features": {
            part: {"type": part, "column": "hour", "format": "%y%m%d%H"} for part in ("hour", "weekday", "weekend")
        }
        | _ids(*_AVAZU_IDS),
    },
    "libfm": _LIBFM,  # its features are the entries of the first row
    "frappe": _published_libfm("frappe", *_FRAPPE_FIELDS),
    "movielens_tag": _published_libfm("ml-tag", "user_id", "item_id", "tag_id"),
    "movielens_100k": _MOVIELENS
    | {
        "train": "u.data*",
        "joins": {
            "users": {
                "file": "u.user*",
                "key": "user_id",
                "columns": ("user_id", "age", "gender", "occupation", "zip"),
            },
            "movies": {
                "file": "u.item*",
                "key": "movie_id",
                "columns": ("movie_id", "title", "release_date", "video_release_date", "url", *_GENRES),
                "encoding": "latin-1",
                "quotes": False,
            },
        },
        "features": _ids("user_id", "movie_id") | {"age": "numeric"} | _ids("gender", "occupation", "zip", *_GENRES),
    },
    "movielens_1m": _MOVIELENS
    | {
        "train": "ratings.dat*",
        "joins": {
            "users": {
                "file": "users.dat*",
                "key": "user_id",
                "columns": ("user_id", "gender", "age", "occupation", "zip"),
            },
            "movies": {
                "file": "movies.dat*",
                "key": "movie_id",
                "columns": ("movie_id", "title", "genres"),
                "encoding": "latin-1",
            },
        },
        "features": _ids("user_id", "movie_id", "gender", "age", "occupation", "zip") | {"genres": "list"},
    },
    "amazon": {"format": "jsonl", "label": "overall", "label_threshold": 4, "features": _ids("reviewerID", "asin")},
    "anime": {
        "train": "rating*.csv*",
        "label": "rating",
        "label_threshold": 8,
        "drop_labels": (-1,),  # watched, but not rated
        "split": {"user": "user_id"},
        "joins": {"anime": {"file": "anime.csv*", "key": "anime_id"}},
        "features": _ids("user_id", "anime_id", "type", "episodes")
        | {"genre": {"type": "list", "separator": ","}, "members": "log_buckets"},
    },
}

_MOVIELENS_RATED = {
    "scale": (0.5, 5),  # later sets in these layouts have half stars
    "user": "user_id",
    "item": "movie_id",
    "time": "timestamp",
    "title": "title",
}
RATED: dict[str, dict[str, Any]] = {
    "movielens_100k": _MOVIELENS_RATED,
    "movielens_1m": _MOVIELENS_RATED | {"features": {"interest": {"of": "genres"}}},
    "amazon": {
        "scale": (1, 5),
        "user": "reviewerID",
        "item": "asin",
        "features": {"reviews": {"column": "reviewText"}},
    },
    "anime": {
        "scale": (1, 10),
        "user": "user_id",
        "item": "anime_id",
        "title": "name",
        "features": {"interest": {"of": "genre"}},
    },
}
"""What presets add when their ratings are read as such. A feature is added only for a model that needs its type."""


def with_preset(given: dict[str, Any]) -> dict[str, Any]:
    """Lays a `data` section over its preset. The result, laid over the preset again, comes out the same."""
    name = given.get("preset")
    if name is None:
        return given
    if not isinstance(name, str) or name not in PRESETS:
        raise ValueError(f"there is no preset {name}; {suggestion(str(name), PRESETS)}")
    preset = dict(PRESETS[name])
    if name == "amazon" and "train" not in given:
        preset |= _amazon_files(str(given.get("root", ".")))
    if "train" in given:
        preset = {key: value for key, value in preset.items() if key not in ("valid", "test")}
    if given.get("scale"):
        preset.pop("label_threshold", None)
    split = given.get("split") or {}
    if given.get("valid") is not None or not isinstance(split, dict) or not _keeps_method(split):
        preset.pop("split", None)
    if isinstance(given.get("label"), str) and given["label"] not in preset.get("columns", [given["label"]]):
        preset["columns"] = [given["label"] if column == preset["label"] else column for column in preset["columns"]]
    merged = preset | given
    for section in ("features", "joins", "split"):
        if section in preset and isinstance(given.get(section), dict):
            merged[section] = preset[section] | {
                key: _overlaid(preset[section].get(key), value) for key, value in given[section].items()
            }
    return merged


def _amazon_files(root: str) -> dict[str, str]:
    """Files named for their splits, if there are any, or else the 5-core file to split."""

    def present(pattern: str) -> bool:
        return any(Path(root).expanduser().glob(pattern))

    if present("train*.json*"):
        return {split: f"{split}*.json*" for split in ("train", "valid", "test") if present(f"{split}*.json*")}
    return {"train": "*_5.json*" if present("*_5.json*") else "*.json*"}


def _keeps_method(split: dict[str, Any]) -> bool:
    return not (split.get("time") or split.get("stratify") or split.get("valid") == split.get("test") == 0)


def _overlaid(inherited: Any, given: Any) -> Any:
    """Options are added to the preset's, unless they name a type of their own."""
    if inherited is None or not isinstance(given, dict) or "type" in given:
        return given
    return ({"type": inherited} if isinstance(inherited, str) else inherited) | given
