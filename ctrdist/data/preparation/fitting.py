"""Fitting the encoder, on the training rows alone."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from ctrdist.config import Source
from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.encoding.histories import Events, events_in
from ctrdist.data.encoding.keyed import NUMBER, Keyed
from ctrdist.data.encoding.scaler import Moments
from ctrdist.data.encoding.sides import SideTable
from ctrdist.data.preparation.counting import KeyCounter, counter_capacity
from ctrdist.data.preparation.grouping import records, sorted_by_user
from ctrdist.data.preparation.inheritance import Parent
from ctrdist.data.preparation.scanning import Pieces
from ctrdist.data.preparation.splitting import TRAIN, in_training
from ctrdist.data.preparation.workshop import Workshop
from ctrdist.data.rows import LABELS, VECTOR
from ctrdist.schema import MAX_GRADES, Ratings


def fit_encoder(
    source: Source,
    sides: Mapping[str, SideTable],
    pieces: Pieces,
    assigned: np.ndarray,
    shop: Workshop,
    parent: Parent | None,
) -> Encoder:
    """With a `parent`, all that it fitted stays as it is, and its vocabularies and histories grow."""
    features, ages = source.features, dict[str, np.ndarray]()
    counted = [
        name for name, feature in features.items() if feature.has_vocabulary or feature.type == "quantile_buckets"
    ]
    capacity = counter_capacity(shop.sort_bytes, len(counted) + shop.threads)
    counters = {name: KeyCounter(shop.spool_path(), capacity) for name in counted}

    def observe(rows: slice, keyed: Keyed) -> dict[str, Moments]:
        training, moments = assigned[rows] == TRAIN, {}
        for name, feature in features.items():
            if feature.type == "numeric":
                moments[name] = Moments.of(keyed.rows.array(NUMBER + name)[training])
            elif feature.type == "vector":
                vectors = keyed.rows.array(VECTOR + name)[training]
                moments[name] = Moments.of(np.linalg.norm(vectors, axis=1).astype(np.float64))
            elif feature.type == "quantile_buckets":
                counters[name].add_numbers(keyed.rows.array(NUMBER + name)[training])
            elif source.table_of(name) in counters and not _counted_already(source, name):
                counters[source.table_of(name)].add(*keyed.counts(name, training))
        return moments

    def conclude(name: str) -> np.ndarray:
        feature, counter = features[name], counters[name]
        if feature.type == "quantile_buckets":
            result = np.unique(counter.quantiles(np.arange(1, feature.buckets) / feature.buckets))
        else:
            result = counter.frequent(feature.min_count or source.min_count, feature.max_size, shop.spool_path())
            if parent:
                result, ages[name] = parent.vocabulary(name, counter, result, feature.max_size)
        counter.discard()
        return result

    totals: dict[str, Moments] = {}
    for moments in pieces.map(observe, shop, "Counting"):
        totals = {name: totals.get(name, Moments()) + each for name, each in moments.items()}
    fitted = dict(zip(counted, shop.map(conclude, counted), strict=True))
    keys = {name: fitted[name] for name in counted if features[name].has_vocabulary}
    ratings = _fit_ratings(pieces, assigned, shop) if source.scale else None
    if parent:
        encoder = Encoder(source, parent.encoder.scalers, keys, parent.encoder.edges, sides, parent.ratings(ratings))
        encoder.ages = {name: ages[name] for name in keys}
    else:
        scalers = {name: moments.scaler(centred=features[name].type == "numeric") for name, moments in totals.items()}
        edges = {name: fitted[name] for name in counted if name not in keys}
        encoder = Encoder(source, scalers, keys, edges, sides, ratings)
    for name in source.histories:
        events = _gather_events(encoder, name, pieces, assigned, shop)
        encoder.events[name] = parent.events(name, encoder, events) if parent else events
    return encoder


def _counted_already(source: Source, name: str) -> bool:
    """A history of the very column whose table it shares must not count each id twice."""
    table = source.table_of(name)
    return name != table and name in source.histories and source.column_of(name) == source.column_of(table)


def _gather_events(encoder: Encoder, name: str, pieces: Pieces, assigned: np.ndarray, shop: Workshop) -> Events:
    def describe(rows: slice, keyed: Keyed) -> np.ndarray:
        events, counts = events_in(keyed, np.asarray(encoder.codes(keyed, name)), encoder.source, name)
        chosen = counts & in_training(assigned[rows])
        return records(user=events.owners, time=events.times, code=events.codes)[chosen]

    return Events(
        *sorted_by_user(pieces.map(describe, shop, "Gathering histories"), len(pieces), ["time", "code"], shop)
    )


def _fit_ratings(pieces: Pieces, assigned: np.ndarray, shop: Workshop) -> Ratings:
    def observe(rows: slice, keyed: Keyed) -> np.ndarray:
        return keyed.rows.array(LABELS)[assigned[rows] == TRAIN].astype(np.float64)

    moments, tally, low, high = Moments(), Counter[float](), math.inf, -math.inf
    for labels in filter(len, pieces.map(observe, shop, "Counting ratings")):
        moments, low, high = moments + Moments.of(labels), min(low, labels.min()), max(high, labels.max())
        if len(tally) <= MAX_GRADES:
            tally.update(dict(zip(*(part.tolist() for part in np.unique(labels, return_counts=True)), strict=True)))
    grades, scaler = sorted(tally) if len(tally) <= MAX_GRADES else [], moments.scaler()
    counts = tuple(tally[grade] for grade in grades)
    return Ratings(
        low=low, high=high, mean=scaler.mean, deviation=scaler.deviation, grades=tuple(grades), counts=counts
    )
