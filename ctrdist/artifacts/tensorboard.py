"""Curves in TensorBoard's format."""

import struct
import time
from collections.abc import Iterator, Mapping
from typing import Any


def _scalars(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and key != "step":
            yield (prefix or "train/") + key, value


def event_record(point: Mapping[str, Any]) -> bytes:
    """A point of the curves, to append to an event file. The library's writer cannot append, and needs a thread."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), step=point["step"])
    for tag, value in _scalars(point):
        event.summary.value.add(tag=tag, simple_value=value)
    content = event.SerializeToString()
    return b"".join(
        part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(content)), content)
    )
