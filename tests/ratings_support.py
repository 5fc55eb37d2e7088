"""Synthetic ratings with a planted structure, and a job on them."""

import numpy as np
from support import write_csv

GENRES = ("red", "green", "blue", "grey")
USERS, ITEMS = 40, 48


def rating_rows(per_user=8, seed=0):
    """A user mostly rates items of one genre. Even items get higher ratings, and their reviews say so."""
    random, rows = np.random.default_rng(seed), []
    for user in range(USERS):
        chances = np.where(np.arange(ITEMS) % 4 == user % 4, 30.0, 1.0)
        for item in random.choice(ITEMS, per_user, replace=False, p=chances / chances.sum()):
            rating = int(np.clip(round(3 + 2 * (item % 8 < 4) - 1 + random.normal(0, 0.5)), 1, 5))
            words = random.choice(["superb", "solid", "lovely"] if rating > 3 else ["awful", "broke", "flimsy"], 4)
            rows.append(
                {
                    "user": f"u{user}",
                    "item": f"i{item}",
                    "rating": rating,
                    "time": int(random.integers(1, 30)),
                    "review": " ".join(["The", *words, GENRES[item % 4]]),
                }
            )
    return [rows[n] for n in random.permutation(len(rows))]


def item_rows():
    """The last two are in no rating, and one has no genres."""
    return [
        {"item": f"i{n}", "name": f"Item {n}", "genres": "|".join([GENRES[n % 4], *["old"] * (n % 3 == 0)] * (n != 5))}
        for n in range(ITEMS + 2)
    ]


def ratings_job(folder, rows=None):
    rows = rating_rows(10) if rows is None else rows
    tenth = len(rows) // 10
    for name, part in {"train": rows[2 * tenth :], "valid": rows[:tenth], "test": rows[tenth : 2 * tenth]}.items():
        write_csv(folder / f"{name}.csv", part)
    write_csv(folder / "items.csv", item_rows())
    users = [{"user": f"u{n}", "age": n % 3, "likes": GENRES[n % 4] * (n % 2)} for n in range(USERS + 2)]
    write_csv(folder / "users.csv", users)
    return {
        "data": {
            "root": str(folder),
            **{name: f"{name}.csv" for name in ("train", "valid", "test")},
            **{"label": "rating", "scale": [1, 5], "user": "user", "item": "item", "time": "time", "title": "name"},
            "joins": {"items": {"file": "items.csv", "key": "item"}, "users": {"file": "users.csv", "key": "user"}},
            "features": {
                "user": {},
                "item": {},
                "age": {},
                "genres": "list",
                "likes": {"type": "list", "table": "genres"},
                "interest": {"type": "interest", "of": "genres", "preferences": "likes"},
                "match": "match",
            },
            "min_count": 1,
            "cache": str(folder / "cache"),
        },
        "model": {"name": "accdn", "embedding_dim": 4, "hidden": [16]},
        "train": {"epochs": 1, "batch_size": 32, "precision": "float32", "validations_per_epoch": 1},
        "cluster": {"device": "cpu"},
        "output": str(folder / "run"),
    }


REVIEWS = {"data.features.reviews": {"type": "reviews", "column": "review", "size": 6, "max_length": 24}}
