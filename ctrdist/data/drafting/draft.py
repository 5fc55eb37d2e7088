"""From a sample of rows to the settings of a config, and a profile of the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctrdist.config import SIDES, Meaning, Source, validate
from ctrdist.data.drafting.columns import Column, Guess, Spec
from ctrdist.data.drafting.label import guess_label_rule
from ctrdist.data.drafting.sample import Sample, read_sample
from ctrdist.data.encoding.parser import Passed, RowParser
from ctrdist.data.leaks import find_leak
from ctrdist.data.reading.chunk import Wanted, locate_columns, plain_name
from ctrdist.data.reading.files import Input
from ctrdist.data.reading.inputs import read_inputs
from ctrdist.data.reading.sparse_text import SparseEntries
from ctrdist.data.values.base import BadValues, Spelling, is_list, is_text
from ctrdist.data.values.labels import parse_labels
from ctrdist.data.values.numbers import find_decimal_mark
from ctrdist.data.values.times import find_day_order
from ctrdist.errors import DataError
from ctrdist.progress import Meter, Progress
from ctrdist.schema import MAX_GRADES

_FEW_OF_A_CLASS = 1000
_LARGEST_SUMMED = 10
_ROWS_FOR_SHARING = 50


@dataclass
class Draft:
    rows: int
    complete: bool
    settings: dict[str, Any]
    """The `data` section, but for its files and features."""
    reasons: dict[str, str] = field(default_factory=dict)
    features: dict[str, Spec] = field(default_factory=dict)
    columns: list[dict[str, Any]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    time_column: str | None = None
    few_ratings: bool = False


def draft_config(inputs: Sequence[Input], given: Meaning, most_rows: int, progress: Progress) -> Draft:
    sample = read_sample(inputs, given.label, given, most_rows, Meter("Reading", progress))
    columns = {name: Column(name, values) for name, values in sample.columns.items()}
    label, rows = columns[sample.label], len(sample.columns[sample.label])
    spelling = _find_spelling(sample, list(columns.values()), given)
    rule, reason = _label_rule(label, given, spelling, inputs[0])
    settings = {"label": sample.label, **rule, **given.model_dump(exclude={"label"}, exclude_defaults=True)}
    draft = Draft(rows, sample.complete, settings | sample.settings, dict.fromkeys(rule, reason))
    meaning = validate(Meaning, draft.settings, "data")
    labels = _labels(label, meaning, spelling)
    known, positive = ~np.isnan(labels), meaning.is_positive(labels)
    pair = _find_pair(given, columns, inputs[0])
    draft.settings |= pair

    guesses = {}
    for name, column in columns.items():
        if column is label or name == given.weight:
            note = f"{positive.sum() / max(known.sum(), 1):.1%} positive" if column is label else ""
            guesses[name] = Guess("label" if column is label else "weight", note="" if given.scale else note)
            continue
        if plain_name(name) in map(plain_name, given.other_labels):
            guesses[name] = Guess("label")
            continue
        if roles := [role for role, each in pair.items() if each == name]:
            guesses[name] = Guess(roles[0], {"": {"type": "categorical"}} if roles[0] in SIDES else {})
            continue
        guess = guesses[name] = _guess(column, sample, spelling, inputs[0])
        numbers = None if guess.numbers is None else guess.numbers[known]
        if guess.features and (cause := find_leak(name, column.codes[known], positive[known], numbers)):
            guess.features, guess.note = {}, f"likely leak: {cause}"
        if pair and guess.features:
            side = _side_of(column, columns[pair["user"]], columns[pair["item"]])
            guess.features = {suffix: spec | {"group": side} for suffix, spec in guess.features.items()}
        if not guess.features:
            draft.left_out[name] = guess.note = f"{'row id: ' * (guess.type == 'row id')}{guess.note}"
            guess.note = f"left out; {guess.note}"
    draft.left_out |= sample.unusable
    _share_tables(guesses, columns)
    _describe(draft, guesses, columns, sample)
    if not draft.features:
        causes = "; ".join(f"{name}: {cause}" for name, cause in list(draft.left_out.items())[:5])
        raise DataError(
            f"{inputs[0]}: no column besides the label can be a feature" + (f" ({causes})" if causes else "")
        )
    if spelling.decimal == "," or (spelling.decimal and sample.doubts_points):
        draft.settings["decimal"] = spelling.decimal
    if spelling.day_first is not None and draft.time_column:
        draft.settings["day_first"] = spelling.day_first
    _try_reading(inputs, draft)
    if given.scale:
        draft.few_ratings = len(np.unique(labels[known])) <= MAX_GRADES
        return draft
    if sample.complete and positive.sum() in (0, known.sum()):
        raise DataError(
            f"{inputs[0]}, column {sample.label}: every row is {'positive' if positive.any() else 'negative'}"
        )
    if sample.complete and min(positive.sum(), known.sum() - positive.sum()) < _FEW_OF_A_CLASS:
        draft.settings["split"] = {"stratify": True}
        draft.reasons["split"] = "one class has few rows, so each split gets its share of them"
    return draft


def _find_pair(given: Meaning, columns: dict[str, Column], origin: Input) -> dict[str, str]:
    """The columns that were named as the user, the item, the time and the title, as the file spells them."""
    named = {role: name for role in (*SIDES, "time", "title") if (name := getattr(given, role))}
    positions = locate_columns(Wanted(None, list(named.values())), list(columns), str(origin))
    return {role: list(columns)[positions[name]] for role, name in named.items()}


def _side_of(column: Column, user: Column, item: Column) -> str:
    """Whether the user or the item more nearly settles the column's value."""

    def changes(owner: Column) -> float:
        order = np.argsort(owner.codes, kind="stable")
        same_owner = np.diff(owner.codes[order]) == 0
        return float((np.diff(column.codes[order]) != 0)[same_owner].mean()) if same_owner.any() else 1.0

    return "item" if changes(item) < changes(user) else "user"


def _find_spelling(sample: Sample, columns: list[Column], given: Meaning) -> Spelling:
    written = [column for column in columns if is_text(column.values)]
    decimal = given.decimal or find_decimal_mark(column.distinct for column in written if column.looks_numeric)
    day_first = find_day_order(c.distinct for c in written) if given.day_first is None else given.day_first
    return Spelling(decimal, day_first, sample.doubts_points)


def _ambiguous(origin: Input, column: Column, error: BadValues) -> DataError:
    return DataError(f"{origin}, column {column.name}: {error}, with --set")


def _label_rule(label: Column, given: Meaning, spelling: Spelling, origin: Input) -> tuple[dict[str, Any], str]:
    try:
        return guess_label_rule(label, given, spelling)
    except BadValues as error:
        raise _ambiguous(origin, label, error) from None


def _labels(label: Column, meaning: Meaning, spelling: Spelling) -> np.ndarray:
    """NaN where the label is bad. Reading the file through the draft then names the line."""
    labels, good = np.full(len(label.values), np.nan), np.ones(len(label.values), bool)
    while good.any():
        try:
            labels[good] = parse_labels(label.values.filter(good), meaning, spelling)
            break
        except BadValues as error:
            good[np.flatnonzero(good)[error.rows] if error.skippable else slice(None)] = False
    return labels


def _guess(column: Column, sample: Sample, spelling: Spelling, origin: Input) -> Guess:
    if not column.filled:
        return Guess("empty", note="it has no values")
    if len(column.distinct) == 1 and column.filled == len(column.values) and sample.complete:
        return Guess("constant", note="it has one value")
    if sample.sparse_format and is_list(column.values):
        entries = SparseEntries(column.values.flatten().dictionary_encode(), np.empty(0, int), "libsvm")
        pooling = {"pooling": "sum"} if np.abs(entries.values).max() <= _LARGEST_SUMMED else {}
        return Guess("list", {"": {"type": "list", "weighted": True, **pooling}})
    if sample.sparse_format and is_text(column.values):
        return Guess("categorical", {"": {"type": "categorical"}})
    try:
        return column.guess(spelling)
    except BadValues as error:
        raise _ambiguous(origin, column, error) from None


def _share_tables(guesses: dict[str, Guess], columns: dict[str, Column]) -> None:
    """A history whose ids are mostly those of one column shares that column's table."""
    specs = {name: guess.features[""] for name, guess in guesses.items() if "" in guess.features}
    sequences = [name for name, spec in specs.items() if spec["type"] == "sequence"]
    owners = {n: columns[n].ids(spec) for n, spec in specs.items() if sequences and spec["type"] == "categorical"}
    for name in sequences:
        ids = columns[name].ids(specs[name])
        overlaps = {
            owner: len(np.intersect1d(ids, keys)) / len(np.union1d(ids, keys))
            for owner, keys in owners.items()
            if len(keys) >= _ROWS_FOR_SHARING
        }
        # Small whole numbers overlap by chance, so a rival leaves it open.
        if len(close := [owner for owner, overlap in overlaps.items() if overlap > 0.3]) == 1:
            specs[name]["table"], guesses[name].note = close[0], f"shares the table of {close[0]}"


def _describe(draft: Draft, guesses: dict[str, Guess], columns: dict[str, Column], sample: Sample) -> None:
    for name, guess in guesses.items():
        for suffix, spec in guess.features.items():
            feature = name + suffix
            while suffix and (feature in columns or feature in draft.features):
                feature += "_"
            draft.features[feature] = spec
        if guess.type == "time" and guess.features:
            draft.time_column = draft.time_column or name
        draft.columns.append(columns[name].profile(guess))
    for name, cause in sample.unusable.items():
        draft.columns.append(
            {"name": name, "type": "-", "missing": None, "distinct": None, "note": f"left out; {cause}"}
        )


def _try_reading(inputs: Sequence[Input], draft: Draft) -> None:
    """Reads the sampled rows as training will, so that a bad one is named now."""
    source = validate(Source, draft.settings | {"features": draft.features}, "data")
    parser, passed, rows, current = RowParser(source, {}, labelled=True), Passed(), 0, -1
    for number, block in read_inputs(inputs, source, parser.wanted, skips=source.skip_bad_rows):
        for parsed in parser.parse(block):
            passed, current = passed.then(parsed.passed, source.label, same_file=number == current), number
            rows += len(parsed.chunk)
        if rows >= draft.rows and not draft.complete:
            return
