"""Pictures, drawn without pyplot's shared state."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ctrdist.pages.page import Picture

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
Line = tuple[Sequence[float] | Any, Sequence[float] | Any]
_STYLE: Any = {
    "text.parse_math": False,  # a column named $x$ is not a formula
    "svg.fonttype": "none",  # the browser has fonts for every script
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
}


def label(text: str, most: int = 32) -> str:
    """Short enough for an axis, and free of what XML forbids."""
    text = "".join(mark if mark.isprintable() else " " for mark in text)
    return text if len(text) <= most else text[: most - 1] + "…"


def picture(title: str, draw: Callable[[Axes], Any], size: tuple[float, float] = (4.0, 3.1), **options: Any) -> Picture:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, layout="constrained")
        draw(axes := figure.add_subplot(**options))
        axes.set_title(label(title, 60))
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return Picture(content.getvalue(), title)


def line_chart(
    title: str, axis: tuple[str, str], lines: Mapping[str, Line], *, diagonal: bool = False, marker: str = ""
) -> Picture:
    def draw(axes: Axes) -> None:
        drawn = [
            axes.plot(*line, marker=marker or "." * (len(line[0]) < 12), markersize=4, linewidth=1.3)[0]
            for line in lines.values()
        ]
        if diagonal:
            corner = sum(axes.get_xlim()) / 2
            axes.axline((corner, corner), slope=1, color="#bbbbbb", linewidth=0.8, zorder=0)
        axes.set(xlabel=axis[0], ylabel=axis[1])
        if len(lines) > 1:
            axes.legend(drawn, [label(name, 24) for name in lines], fontsize=8, ncols=1 + (len(lines) > 8))

    return picture(title, draw)
