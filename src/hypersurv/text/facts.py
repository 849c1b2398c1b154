"""Numbers that a report states: pT, pN, grade, size, positive nodes and the like."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence

from hypersurv.text.lexicon import Fact, Lexicon, Rule, compiled

# Characters before and after a match in which `near` and `not_near` are looked for.
_NEAR = (60, 25)
_NOT_NEAR = (15, 10)


def read_facts(text: str, affirmed: Sequence[str], lexicon: Lexicon) -> list[float]:
    """Each fact of the lexicon, NaN where the report does not state it.

    Args:
        text: The whole report, on one line.
        affirmed: What each clause says once its negated words are taken out.
        lexicon: The facts and their rules.
    """
    facts = []
    for fact in lexicon.facts.values():
        found = list(_values(affirmed if fact.affirmed else [text], fact, lexicon))
        if fact.combine == "count":
            value = float(len({part for part, _ in found}))
        else:
            stated = [value for _, value in found] or [math.nan]
            value = max(stated) if fact.combine == "max" else statistics.median(stated)
        facts.append(math.log1p(value) if fact.log else value)
    return facts


def _values(parts: Sequence[str], fact: Fact, lexicon: Lexicon) -> Iterator[tuple[int, float]]:
    """Each stated value, after the number of the part that states it."""
    for rule in fact.rules:
        pattern = compiled(rule.pattern)
        for part, text in enumerate(parts):
            for match in pattern.finditer(text):
                if fact.near and not _around(match, fact.near, *_NEAR):
                    continue
                if fact.not_near and _around(match, fact.not_near, *_NOT_NEAR):
                    continue
                value = _number(match, rule, lexicon)
                total = float(match.groupdict().get("total") or math.inf)
                if value <= total:
                    yield part, value / (1 + total) if fact.ratio else value


def _around(match: re.Match[str], pattern: str, before: int, after: int) -> bool:
    start = max(match.start() - before, 0)
    return compiled(pattern).search(match.string, start, match.end() + after) is not None


def _number(match: re.Match[str], rule: Rule, lexicon: Lexicon) -> float:
    spelled = match.groupdict().get("value")
    if spelled is None:
        return rule.value
    try:
        return rule.scale * float(lexicon.numerals.get(spelled.lower(), spelled.replace(",", ".")))
    except ValueError:
        return math.nan
