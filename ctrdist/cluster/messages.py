"""The lines of JSON that the Ray driver sends back to the command that started it."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from ctrdist.progress import Advance, Note, Validated


@dataclass(frozen=True)
class Failure:
    """`kind` names a class in `ctrdist.errors` for a user's mistake, and is None for anything else."""

    kind: str | None
    text: str


@dataclass(frozen=True)
class Finished:
    result: Any = None


Message = Advance | Note | Failure | Finished
_KINDS: dict[str, type[Message]] = {kind.__name__: kind for kind in (Advance, Note, Validated, Failure, Finished)}


def encode(message: Message) -> str:
    return json.dumps([type(message).__name__, asdict(message)]) + "\n"


def decode(line: str) -> Message:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields)
