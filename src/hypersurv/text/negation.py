"""Which words of a clause a negation covers, by cues and terminators as in NegEx."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from hypersurv.text.lexicon import Lexicon, Scope, compiled

_WHOLE_CLAUSE = Scope()


class Polarity(NamedTuple):
    """A clause, cut into the stretches that it affirms and those that it denies."""

    affirmed: list[str]
    denied: list[str]
    negated: bool
    """Whether the clause as a whole is a denial: none of its phrases just affirms a finding."""


def read_polarity(clause: str, lexicon: Lexicon) -> Polarity:
    """Read the negations of one clause, given on one line.

    A lexicon without a ``scope`` lets every cue cover its whole clause.

    >>> from hypersurv.text.lexicon import english
    >>> read_polarity("Carcinoma without necrosis", english())
    Polarity(affirmed=['Carcinoma '], denied=['without necrosis'], negated=False)
    """
    cues = list(compiled(*lexicon.negation).finditer(clause))
    if not cues:
        return Polarity([clause], [], negated=False)
    scope = lexicon.scope or _WHOLE_CLAUSE
    cuts = [match.end() for match in compiled(*scope.terminators).finditer(clause)]
    phrases = list(pairwise([0, *cuts, len(clause)]))
    covered: dict[int, tuple[int, int]] = {}
    for cue in cues:
        if compiled(*scope.pseudo).match(clause, cue.start()):
            continue
        phrase = bisect_right(cuts, cue.start())
        start, end = _reach(cue, phrases[phrase], scope)
        first, last = covered.get(phrase, (start, end))
        covered[phrase] = min(start, first), max(end, last)
    relevance = compiled(*lexicon.relevance)
    plain = (span for phrase, span in enumerate(phrases) if phrase not in covered)
    negated = bool(covered) and not any(relevance.search(clause, *span) for span in plain)
    denied = [clause[start:end] for start, end in covered.values()]
    return Polarity(list(_between(clause, covered)), denied, negated)


def _reach(cue: re.Match[str], phrase: tuple[int, int], scope: Scope) -> tuple[int, int]:
    start, end = phrase
    backward = compiled(*scope.backward).match(cue.string, cue.start())
    if backward:
        return start, min(max(backward.end(), cue.end()), end)
    if compiled(*scope.forward).match(cue.string, cue.start()):
        return cue.start(), end
    return start, end


def _between(clause: str, covered: dict[int, tuple[int, int]]) -> Iterator[str]:
    position = 0
    for start, end in [*covered.values(), (len(clause), len(clause))]:
        if start > position:
            yield clause[position:start]
        position = end
