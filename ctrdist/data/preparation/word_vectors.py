"""A vector for each word of the reviews: from word2vec on the training text, or from a user's file."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ctrdist.data.encoding.vocabulary import Vocabulary
from ctrdist.data.reading.files import File, compression_of
from ctrdist.data.rows import Ragged
from ctrdist.data.values.tokens import token_keys
from ctrdist.data.values.words import normalised
from ctrdist.errors import DataError

_USUAL_SIZE = 50
_WORDS_TO_TRAIN_ON, _FEWEST_EPOCHS, _MOST_EPOCHS = 10_000_000, 2, 20

Corpus = Callable[[], Iterator[Ragged]]


def word_vectors(vocabulary: Vocabulary, corpus: Corpus, size: int | None, file: File | None) -> np.ndarray:
    """A row for each code, centred and scaled to a mean square of 1. A word without a vector gets zeros."""
    codes, vectors = _read(file, vocabulary) if file else _train(corpus, size or _USUAL_SIZE)
    table = np.zeros((len(vocabulary), vectors.shape[1]), np.float32)
    if len(codes) > 1:
        centred = vectors - vectors.mean(0)
        table[codes] = centred / (centred.std() or 1)
    return table


@dataclass(frozen=True)
class _Sentences:
    """gensim goes through its corpus once for each epoch."""

    corpus: Corpus

    def __iter__(self) -> Iterator[list[str]]:
        for reviews in self.corpus():
            yield from (list(map(str, review.tolist())) for review in np.split(reviews.values, reviews.starts[1:]))


def _train(corpus: Corpus, size: int) -> tuple[np.ndarray, np.ndarray]:
    from gensim.models import Word2Vec  # slow to import

    if not (words := sum(len(reviews.values) for reviews in corpus())):
        return np.empty(0, int), np.empty((0, size))
    epochs = int(np.clip(_WORDS_TO_TRAIN_ON // words, _FEWEST_EPOCHS, _MOST_EPOCHS))
    # With more threads the result would differ from run to run.
    model = Word2Vec(_Sentences(corpus), vector_size=size, min_count=1, workers=1, seed=0, epochs=epochs)
    return np.array(model.wv.index_to_key, int), model.wv.vectors


def _read(file: File, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    from gensim.models import KeyedVectors

    with pa.input_stream(file.open(), compression_of(file.name)) as stream:
        has_header = re.match(rb"\d+ \d+\s*\n", stream.read(64)) is not None  # GloVe's files have none
    try:
        given = KeyedVectors.load_word2vec_format(file.path, binary=file.suffix == ".bin", no_header=not has_header)
    except (ValueError, EOFError, IndexError, TypeError, NotImplementedError) as error:
        raise DataError(f"{file}: not word vectors in word2vec's or GloVe's format ({str(error)[:200]})") from None
    found = vocabulary.codes(token_keys(normalised(pa.array(given.index_to_key, pa.string()))))
    codes, first = np.unique(found, return_index=True)  # such files list the commonest spelling first
    codes, vectors = codes[codes > 0], given.vectors[first[codes > 0]]
    if len(codes) < min(2, len(vocabulary) - 1) or not np.isfinite(vectors).all():
        raise DataError(f"{file}: it has no usable vectors for the words of the training reviews")
    return codes, vectors
