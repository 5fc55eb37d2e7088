"""Free text as the keys of its words, in any language."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Feature
from ctrdist.data.rows import Ragged
from ctrdist.data.values.base import characters
from ctrdist.data.values.tokens import MISSING_KEY, as_text, token_keys

MAX_WORDS = 10_000  # word2vec reads no more of a sentence

# Negations, "but", "very" and "too" are kept, since a rating turns on them.
_STOP_WORDS = """a about after all also am an and any are as at be because been before being between both by can could
did do does during each for from had has have he her here him his how i i'd i'll i'm i've if in into is it it's its me
my of on or other our own she so some such than that that's the their them then there these they this those through
to until was we were what when where which while who whom why will with would you your"""

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*|\p{So})"


def normalised(text: pa.Array) -> pa.Array:
    if characters(text).max(initial=0) > 127:
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return pc.utf8_lower(text)


def parse_words(columns: Sequence[pa.Array], feature: Feature) -> Ragged:
    """The words of the columns, one after another, without stop words."""
    text = normalised(pc.binary_join_element_wise(*(as_text(column).fill_null("") for column in columns), " "))
    if characters(text).max(initial=0) > 127:
        text = pc.replace_substring_regex(text, _UNSPACED, r" \1 ")
    words = pc.split_pattern_regex(text, r"[^\pL\pM\pN\p{So}']+")
    keys = token_keys(pc.utf8_trim(words.flatten(), "'"))
    stop_words = pa.array(_STOP_WORDS.split() if feature.stop_words is None else feature.stop_words, pa.string())
    kept = ~np.isin(keys, np.append(token_keys(normalised(stop_words)), MISSING_KEY))
    return Ragged(keys, pc.list_value_length(words).to_numpy()).where(kept).first(MAX_WORDS)
