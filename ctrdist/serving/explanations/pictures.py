"""An explanation's pictures, as files and as one page with their numbers."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ctrdist.pages.charts import COLOURS, label, picture
from ctrdist.pages.page import Block, Gallery, Heading, Paragraph, Picture, Table, write_page

_MOST_BARS, _MOST_SPOKES, _MOST_IN_A_TABLE = 50, 20, 40
_UNITS = {"complement": "the complementary features", "gate": "the gate"}


def write_pictures(folder: Path, name: str, found: Mapping[str, Any]) -> None:
    drawn: dict[str, Picture] = {}
    blocks = _importance(found, drawn)
    blocks += _attention(found["attention"], drawn) if found["attention"] else []
    blocks += _interests(found["interests"], drawn) if found["interests"] else []
    for earlier in [*folder.glob("attention-*.svg"), *folder.glob("interests-*.svg")]:
        earlier.unlink()
    for stem, each in drawn.items():
        (folder / f"{stem}.svg").write_bytes(each.svg)
    write_page(folder / "index.html", f"What {name} goes by", blocks)


def _importance(found: Mapping[str, Any], drawn: dict[str, Picture]) -> list[Block]:
    entries, (metric, value) = found["importance"], next(iter(found["metrics"].items()))
    shown = entries[:_MOST_BARS]

    def draw(axes: Axes) -> None:
        harm, spread = ([entry[key] or 0 for entry in shown] for key in (metric, f"{metric}_deviation"))
        axes.barh(range(len(shown)), harm, xerr=spread, error_kw={"linewidth": 0.8})
        axes.set_yticks(range(len(shown)), [label(entry["field"]) for entry in shown])
        axes.set_ylim(len(shown) - 0.4, -0.6)

    drawn["importance"] = picture(f"The harm to {metric}", draw, (5.5, 1 + 0.22 * len(shown)))
    method = (
        f"How much worse each metric gets when a field is shuffled among {found['rows']:,} rows, as the mean of "
        f"{found['repeats']} shuffles. Unshuffled, {metric} is {value:.4f}. Fields that carry the same information "
        "hide each other's worth."
    )
    table = Table([[key.replace("_", " ") for key in entries[0]], *(list(entry.values()) for entry in entries)])
    return [Heading("Field importance"), Paragraph(method), Gallery([drawn["importance"], table])]


def _attention(found: Mapping[str, Any], drawn: dict[str, Picture]) -> list[Block]:
    fields, tables = found["fields"], []

    def draw(matrix: list[list[float]], axes: Axes) -> None:
        axes.figure.colorbar(axes.imshow(matrix, cmap="Blues"), shrink=0.7)
        axes.set_xticks(range(len(fields)), [label(name, 16) for name in fields], rotation=90)
        axes.set_yticks(range(len(fields)), [label(name, 16) for name in fields])

    side = min(3.2 + 0.15 * len(fields), 40)
    for unit, matrix in found["units"].items():
        drawn[f"attention-{unit}"] = picture(f"For {_UNITS[unit]}", partial(draw, matrix), (side + 0.7, side))
        rows = ([name, *row] for name, row in zip(fields, matrix, strict=True))
        tables += [Table([["", *fields], *rows], f"For {_UNITS[unit]}")] * (len(fields) <= _MOST_IN_A_TABLE)
    method = "Each row is one field's attention over all the fields, as the mean over rows and heads. It sums to 1."
    maps = Gallery([drawn[f"attention-{unit}"] for unit in found["units"]])
    return [Heading("Attention between fields"), Paragraph(method), maps, *tables]


def _interests(found: Mapping[str, Any], drawn: dict[str, Picture]) -> list[Block]:
    names, users, mean = found["categories"], found["users"], np.array(found["mean"])
    strongest = np.argsort(-np.max([mean, *users.values()], 0), kind="stable")
    spokes = sorted(strongest[:_MOST_SPOKES].tolist(), key=names.__getitem__)
    angles = np.linspace(0, 2 * np.pi, len(spokes) + 1)

    def draw(values: list[float], axes: Axes) -> None:
        for each, colour, opacity in ((mean, COLOURS[-1], 0.15), (np.array(values), COLOURS[0], 0.25)):
            closed = each[spokes + spokes[:1]]
            axes.plot(angles[: len(closed)], closed, "-", color=colour, linewidth=1.2)
            axes.fill(angles[: len(closed)], closed, color=colour, alpha=opacity)
        axes.set_xticks(angles[:-1], [label(names[spoke], 14) for spoke in spokes], fontsize=8)
        axes.set_yticks([0.5, 1], [])
        axes.tick_params("x", pad=8)
        axes.set_ylim(0, 1)

    for number, (user, values) in enumerate(users.items(), 1):
        drawn[f"interests-{number}"] = picture(f"User {user}", partial(draw, values), (4.0, 3.6), projection="polar")
    rows = [[names[n], *(values[n] for values in users.values()), float(mean[n])] for n in strongest[:_MOST_IN_A_TABLE]]
    method = "Recent actions count for more, and each user's strongest interest is 1. Grey is the mean over users."
    radars = Gallery([drawn[f"interests-{number}"] for number in range(1, len(users) + 1)])
    return [Heading("Interests"), Paragraph(method), radars, Table([["category", *users, "mean user"], *rows])]
