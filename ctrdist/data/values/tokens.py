"""Ids as 64-bit keys: a hash of their text, so that they never pass through floats or Python objects."""

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.data.rows import Ragged
from ctrdist.data.values.base import characters, refuse, wrong_type
from ctrdist.hashing import mix

MISSING_KEY = np.uint64(0xE220A8397B1DCDAF)
"""The key of an empty id."""

_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_SPACE, _MINUS, _POINT, _ZERO, _NINE = b" -.09"


@numba.njit(nogil=True, cache=True, inline="always")
def _without_zero_fraction(text: np.ndarray, start: int, stop: int) -> int:
    """Where the token ends once `5.0` is cut to `5`."""
    point = stop - 1
    while point > start and text[point] == _ZERO:
        point -= 1
    if point == stop - 1 or point <= start or text[point] != _POINT:
        return stop
    for i in range(start + (text[start] == _MINUS), point):
        if not _ZERO <= text[i] <= _NINE:
            return stop
    return point


@numba.njit(nogil=True, cache=True)
def _hash_tokens(
    text: np.ndarray, edges: np.ndarray, valid: np.ndarray, first: int, count: int
) -> tuple[np.ndarray, bool]:
    """The keys of `count` strings of Arrow's buffers, and whether they are all ASCII."""
    keys, offsets, bits = np.empty(count, np.uint64), edges[first:], np.uint64(0)
    for row in range(len(keys)):
        start, stop = int(offsets[row]), int(offsets[row + 1])
        if len(valid) and not valid[(first + row) >> 3] >> ((first + row) & 7) & 1:
            stop = start
        while start < stop and text[start] <= _SPACE:
            start += 1
        while start < stop and text[stop - 1] <= _SPACE:
            stop -= 1
        if stop - start > 2:
            stop = _without_zero_fraction(text, start, stop)
        length = stop - start
        key = mix(np.uint64(length))
        while start < stop:
            word = np.uint64(0)
            for i in range(min(8, stop - start)):
                word |= np.uint64(text[np.uint64(start + i)]) << np.uint64(8 * i)
            # Each tool spells booleans in its own case.
            if length == 4 and word | np.uint64(0x20202020) == _TRUE:
                word = np.uint64(_TRUE)
            elif length == 5 and word | np.uint64(0x2020202020) == _FALSE:
                word = np.uint64(_FALSE)
            key, bits = mix(key ^ word), bits | word
            start += 8
        keys[row] = key
    return keys, not bits & np.uint64(0x8080808080808080)


def as_text(values: pa.Array) -> pa.Array:
    """Spells a column of any scalar type as a CSV file would."""
    if type(values) is pa.StringArray:
        return values
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        whole = np.isfinite(numbers) & (numbers == np.floor(numbers))
        refuse(
            whole & (np.spacing(np.abs(np.where(whole, numbers, 0))) > 1),
            lambda row: f"the id {numbers[row]} is a float too large to be exact; store the column as integers or text",
            skippable=False,
        )
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, integers, pa.array(numbers, from_pandas=True).cast(pa.string()))
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        raise wrong_type(values) from None


def token_keys(values: pa.Array) -> np.ndarray:
    """The key of each id. Missing and empty values share one key, which is an id like any other."""
    text = as_text(values)
    if not len(text):
        return np.empty(0, np.uint64)
    keys, is_ascii = _hashed(text)
    if not is_ascii:
        keys, _ = _hashed(pc.utf8_normalize(text, "NFD"))  # systems differ in how they store an accent
    return keys


def _hashed(text: pa.Array) -> tuple[np.ndarray, bool]:
    valid, offsets, content = text.buffers()
    buffers = _read_only(content or b"", np.uint8), _read_only(offsets, np.int32, text.offset + len(text) + 1)
    return _hash_tokens(*buffers, _read_only(valid if text.null_count else b"", np.uint8), text.offset, len(text))


def text_bytes(values: pa.Array) -> Ragged:
    """Each value's text, trimmed, in a form that can be stored. A missing one is empty."""
    text = pc.utf8_trim_whitespace(as_text(values).fill_null(""))
    return Ragged(characters(text), pc.binary_length(text).to_numpy())


def bytes_as_text(stored: Ragged) -> pa.Array:
    edges = np.append(stored.starts, len(stored.values))
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(stored.values)]
    return pa.Array.from_buffers(pa.large_string(), len(stored), buffers).cast(pa.string())


def _read_only(buffer: pa.Buffer, dtype: type, count: int = -1) -> np.ndarray:
    # Numba would compile the kernel again for each mix of writable and read-only arguments.
    return np.frombuffer(memoryview(buffer).toreadonly(), dtype, count)
