"""A page, as a list of blocks. All text is escaped, and the page may load and run nothing."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from ctrdist.errors import ConfigError
from ctrdist.files import write_text


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    minor: bool = False


@dataclass(frozen=True)
class Table:
    """Its first row is the header."""

    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    svg: bytes
    description: str


@dataclass(frozen=True)
class Gallery:
    """Side by side, as far as they fit."""

    items: Sequence[Picture | Table]


Block = Heading | Paragraph | Table | Picture | Gallery


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4f}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def page_path(output: Any) -> Path:
    if (path := Path(output).expanduser()).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"{path}: the page's name must end in .html")
    return path


def write_page(path: Path, title: str, blocks: Sequence[Block]) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "shown": shown,
        "kind": lambda block: type(block).__name__,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    template = environment.from_string(files("ctrdist.pages").joinpath("page.html").read_text(encoding="utf-8"))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, template.render(title=title, blocks=blocks))
