"""Looking over a prepared data set for what would make training on it pointless or misleading."""

from collections.abc import Mapping

import numpy as np

from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.encoding.parser import Passed
from ctrdist.data.leaks import find_leak
from ctrdist.data.log.interests import MAX_CATEGORIES
from ctrdist.data.preparation.dataset import Dataset
from ctrdist.data.preparation.manifest import RowCounts, SetSummary
from ctrdist.data.preparation.splitting import TRAIN
from ctrdist.data.rows import IDS, NUMBERS
from ctrdist.data.store import RowSet
from ctrdist.errors import DataError

_SAMPLED_BLOCKS = 8


def _training_files(dataset: Dataset) -> str:
    first, *others = dataset.inputs["train"]
    return f"{first} and {len(others):,} more" if others else str(first)


def no_rows(dataset: Dataset, passed: Passed) -> DataError:
    cause = f"; bad rows were skipped, such as {passed.bad.example}" if passed.bad.rows else ""
    return DataError(f"{_training_files(dataset)}: there are no rows to train on{cause}")


def refuse_no_training_rows(dataset: Dataset, assigned: np.ndarray) -> None:
    if assigned.min() != TRAIN:
        raise DataError(f"{_training_files(dataset)}: the split leaves no rows to train on")


def refuse_too_many_categories(encoder: Encoder) -> None:
    if name := encoder.source.named("interest"):
        of = str(encoder.source.features[name].of)
        if (count := encoder.rows_of(of) - 1) > MAX_CATEGORIES:
            raise DataError(
                f"features.{name}: {of} has {count:,} categories, over the limit of {MAX_CATEGORIES:,}; set max_size"
            )


def refuse_useless(dataset: Dataset, sets: Mapping[str, SetSummary]) -> None:
    train, split, files = sets["train"], dataset.config.split, _training_files(dataset)
    if dataset.source.scale:
        if not train.weight:
            raise DataError(f"{files}, column {dataset.source.weight}: every training row has weight 0")
    elif train.positives in (0, train.rows):
        kind = "positive" if train.positives else "negative"
        lost = any((s.rows - s.positives if train.positives else s.positives) > 0 for s in sets.values())
        advice = "; try data.split.stratify=true" if lost and dataset.config.holds_rows_out and not split.time else ""
        raise DataError(f"{files}, column {dataset.source.label}: all {train.rows} training rows are {kind}{advice}")
    elif not 0 < train.positive_weight < train.weight:
        raise DataError(f"{files}, column {dataset.source.weight}: every training row of one class has weight 0")
    for label in (label for label, weight in train.other_positive_weights.items() if not 0 < weight < train.weight):
        raise DataError(f"{files}, column {label}: all the training rows that count are of one class")
    for name in ("valid", "test") if split.time and not split.user else ():
        if not sets[name].rows and (name in dataset.config.held_out or getattr(split, f"{name}_from")):
            raise DataError(
                f"{files}, column {split.time}: no rows fall to {name}, and rows of one time stay together; "
                "choose other shares, or other times for data.split.valid_from and test_from"
            )
    for name, join in dataset.joins.items():
        if train.unknown.shares[f"joins.{name}"] == 1:
            raise DataError(f"{files}, column {join.key}: no training row's key is in {dataset.side_inputs[name][0]}")


def count_rows(scanned: int, passed: Passed, sets: Mapping[str, SetSummary]) -> RowCounts:
    used = sum(summary.rows for summary in sets.values())
    causes = {"bad": passed.bad.rows, "drop_labels": passed.dropped, "keep_negatives": scanned - used}
    return RowCounts(
        read=scanned + passed.bad.rows + passed.dropped,
        used=used,
        skipped=sum(causes.values()),
        skipped_because={cause: rows for cause, rows in causes.items() if rows},
    )


def find_warnings(encoder: Encoder, train: RowSet, passed: Passed) -> list[str]:
    warnings = [f"Skipped {passed.bad.rows:,} bad rows, such as {passed.bad.example}"] if passed.bad.rows else []
    rows = train.read_spread(_SAMPLED_BLOCKS)
    labels = encoder.source.labels
    numbers = iter(rows.array(NUMBERS).T) if NUMBERS in rows.columns else iter(())
    for field, codes in zip(encoder.schema.single, rows.array(IDS).T, strict=True):
        values = next(numbers) if field.kind == "number" else None
        codes = np.unique(codes if values is None else values, return_inverse=True)[1]
        for label, column in zip(labels, rows.labels(labels).reshape(len(rows), -1).T, strict=True):
            if cause := find_leak(field.name, codes, encoder.source.is_positive(column), values):
                warnings.append(
                    f"The feature {field.name} is a likely leak{f' of {label}' * (len(labels) > 1)}: {cause}."
                )
    return warnings
