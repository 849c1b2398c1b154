"""All that is read from one report's text. Terms are hashed, so that no checkpoint holds text."""

import functools
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypersurv.text.clauses import Span, blank, clause_texts, matches, split_clauses
from hypersurv.text.facts import read_facts
from hypersurv.text.lexicon import Lexicon
from hypersurv.text.negation import Polarity, read_polarity

_WORD = re.compile(r"[^\W\d_]{2,}")
_GRAM = 5


class Counts(NamedTuple):
    """A bag of terms: their sorted hashes, and ``1 + log(count)`` of each."""

    keys: NDArray[np.int32]
    weights: NDArray[np.float32]


class Reading(NamedTuple):
    """One report, read."""

    kinds: NDArray[np.int64]
    """``2 * relevant + negated`` for each clause."""
    terms: Counts
    """Words and word pairs of the relevant clauses; negated ones are other terms."""
    grams: Counts
    """Character 5-grams of the whole text, which survive OCR errors and any language."""
    facts: NDArray[np.float32]


@functools.lru_cache(maxsize=16_384)
def read_report(text: str, spans: tuple[Span, ...] | None, lexicon: Lexicon) -> Reading:
    """Read ``text``, whose clauses lie at ``spans`` or else where the lexicon cuts it."""
    text = blank(text, lexicon)
    clauses = clause_texts(text, spans or split_clauses(text, lexicon))
    polarities = [read_polarity(clause, lexicon) for clause in clauses]
    negated = np.array([polarity.negated for polarity in polarities], dtype=bool)
    relevant = matches(clauses, lexicon.relevance)
    if not relevant.any():
        relevant[:] = True
    terms = (term for index in np.flatnonzero(relevant) for term in _signed(polarities[index]))
    flat = " ".join(text.split())
    affirmed = ["\n".join(polarity.affirmed) for polarity in polarities if polarity.affirmed]
    facts = np.array(read_facts(flat, affirmed, lexicon), dtype=np.float32)
    return Reading(2 * relevant.astype(np.int64) + negated, _hashed(terms), _grams(flat), facts)


@functools.lru_cache(maxsize=16_384)
def plain_terms(text: str, lexicon: Lexicon) -> Counts:
    """Words and word pairs of the whole text, as an ordinary TF-IDF model counts them."""
    return _hashed(_words_and_pairs(blank(text, lexicon)))


def _signed(polarity: Polarity) -> Iterator[str]:
    for stretch in polarity.affirmed:
        yield from _words_and_pairs(stretch)
    for stretch in polarity.denied:
        yield from ("-" + term for term in _words_and_pairs(stretch))


def _words_and_pairs(text: str) -> list[str]:
    words = _WORD.findall(text.lower())
    return words + [f"{first} {second}" for first, second in pairwise(words)]


def _hashed(terms: Iterable[str]) -> Counts:
    return _count(np.array([zlib.crc32(term.encode()) for term in terms], dtype=np.uint32))


def _grams(text: str) -> Counts:
    points = np.frombuffer(text.lower().encode("utf-32-le", "replace"), dtype="<u4")
    hashes = np.zeros(max(len(points) - _GRAM + 1, 0), dtype=np.uint32)
    for offset in range(_GRAM):
        hashes = (hashes ^ points[offset : offset + len(hashes)]) * np.uint32(16_777_619)
    return _count(hashes)


def _count(hashes: NDArray[np.uint32]) -> Counts:
    keys, counts = np.unique(hashes.view(np.int32), return_counts=True)
    return Counts(keys, 1 + np.log(counts, dtype=np.float32))
