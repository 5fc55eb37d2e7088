"""libsvm and libFM lines of `label index:value ...`, and libffm's of `label field:index:value ...`.

They have no columns, so these are offered:

- `entries`: all of a row's entries, as a list;
- `field_N` in libsvm: the index of the N-th entry, for files in which that is always one field's id with value 1;
- `index_N` in libsvm: the value at index N, or 0;
- `field_N` in libffm: field N's entries, as a list of index:value.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Layout
from ctrdist.data.reading.chunk import MAX_COLUMNS, Block, Chunk, Wanted
from ctrdist.data.reading.files import File
from ctrdist.data.reading.lines import BLOCK_BYTES, Lines, read_head, read_lines
from ctrdist.data.values.base import BadValues, refuse, shown, through_entries
from ctrdist.data.values.numbers import NUMBER

ENTRIES = "entries"
_COMMENT_OR_QUERY = r"#.*|\sqid:\S*"
_PATTERNS = {"libsvm": "index:value", "libffm": "field:index:value"}


@dataclass(frozen=True)
class SparseEntries:
    """The entries of some rows, end to end."""

    text: pa.DictionaryArray
    lengths: np.ndarray
    format: str

    @cached_property
    def _parts(self) -> pa.StructArray:
        field = r"(?P<field>\d{1,9}):" if self.format == "libffm" else ""
        value = NUMBER.replace("(", "(?:")
        return pc.extract_regex(self.text.dictionary, rf"(?i)^{field}(?P<pair>(?P<index>\d+):(?P<value>{value}))$")

    @cached_property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def part(self, name: str, kind: pa.DataType | None = None) -> pa.Array:
        """Each entry's `field`, `index`, `value` or `pair`, which is index:value."""
        return pc.struct_field(self._parts, name).cast(kind or pa.string()).take(self.text.indices)

    @cached_property
    def fields(self) -> np.ndarray:
        return self.part("field", pa.int64()).to_numpy()

    @cached_property
    def indices(self) -> pa.Array:
        return self.part("index")

    @cached_property
    def values(self) -> np.ndarray:
        return self.part("value", pa.float64()).to_numpy()

    @cached_property
    def pairs(self) -> pa.Array:
        return self.part("pair")

    def check(self) -> None:
        with through_entries(self.lengths):
            refuse(
                self._parts.is_null().take(self.text.indices),
                lambda entry: f"{shown(self.text[entry])} is not of the form {_PATTERNS[self.format]}",
            )

    def lists(self, values: pa.Array, lengths: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(np.cumsum(np.append(0, lengths), dtype=np.int32), values)

    def of_field(self, field: int) -> pa.Array:
        chosen = self.fields == field
        return self.lists(self.pairs.filter(chosen), np.bincount(self.owners[chosen], minlength=len(self.lengths)))

    def at_index(self, index: str) -> pa.Array:
        chosen = pc.equal(self.indices, index).to_numpy(zero_copy_only=False)
        return pa.array(np.bincount(self.owners[chosen], self.values[chosen], len(self.lengths)))

    def at_place(self, place: int, count: int) -> pa.Array:
        advice = "for other files, see what ctrdist init drafts"
        refuse(self.lengths != count, lambda row: f"the row has {self.lengths[row]} entries, not {count}; {advice}")
        refuse(
            self.values[place::count] != 1,
            lambda row: f"{shown(self.text[row * count + place])} is not of the form index:1; {advice}",
        )
        return self.indices.take(np.arange(place, len(self.indices), count))


class SparseTextReader:
    doubts_points = False

    def __init__(self, file: File, layout: Layout, wanted: Wanted, skips: bool, format: str) -> None:
        self._file, self._encoding, self._skips, self.format = file, layout.encoding, skips, format
        head = (
            (number, re.sub(_COMMENT_OR_QUERY, "", line).split()) for number, line in read_head(file, layout.encoding)
        )
        number, words = next(((number, words) for number, words in head if words), (1, []))
        self.heading = f"{file}, line {number}"
        self._label = [wanted.label or "label"] if words and ":" not in words[0] else []
        self.fields = [name for name in layout.columns or () if name != wanted.label]
        if format == "libsvm" and not self.fields and len(words) < MAX_COLUMNS:
            self.fields = [f"field_{place + 1}" for place in range(len(words) - len(self._label))]
        numbered = re.compile(r"index_\d+" if format == "libsvm" else r"field_\d+")
        others = dict.fromkeys(name for name in wanted.names if numbered.fullmatch(name) and name not in self.fields)
        self.names = [*self._label, *self.fields, ENTRIES, *others] if words else []

    def blocks(self, positions: dict[str, int]) -> Iterator[Block]:
        names = {name: self.names[position] for name, position in positions.items()}
        # A short line becomes a long row if many columns are wanted.
        for lines in read_lines(self._file, self._encoding, size=BLOCK_BYTES // (2 + len(names) // 16)):
            yield Block(partial(self._parse, lines, names), lines.fraction)

    def _parse(self, lines: Lines, names: dict[str, str]) -> Chunk:
        text = pa.array(lines.split(), pa.string())
        if b"#" in lines.text or b"qid:" in lines.text:
            text = pc.replace_substring_regex(text, _COMMENT_OR_QUERY, "")
        text = pc.ascii_trim_whitespace(text)
        chunk = Chunk(
            {"words": pc.ascii_split_whitespace(text)}, lines.first + np.arange(len(text)), lines.place, self._skips
        )
        chunk = chunk.where(pc.binary_length(text).to_numpy() > 0)
        while True:
            words, column = chunk.columns["words"], ENTRIES
            listed = pc.list_slice(words, len(self._label))
            entries = SparseEntries(
                listed.flatten().dictionary_encode(), listed.value_lengths().to_numpy(), self.format
            )
            try:
                entries.check()
                columns = {}
                for column, stored in names.items():
                    columns[column] = (
                        pc.list_element(words, 0) if stored in self._label else self._column(entries, stored)
                    )
                return Chunk(columns, chunk.positions, chunk.place, chunk.skips, chunk.skipped)
            except BadValues as error:
                chunk = chunk.without([(column, error)])

    def _column(self, entries: SparseEntries, name: str) -> pa.Array:
        if name == ENTRIES:
            return entries.lists(entries.text.dictionary_decode(), entries.lengths)
        number = self.fields.index(name) if name in self.fields else None
        if self.format == "libffm":
            return entries.of_field(int(name.removeprefix("field_")) if number is None else number)
        return (
            entries.at_index(name.removeprefix("index_"))
            if number is None
            else entries.at_place(number, len(self.fields))
        )
