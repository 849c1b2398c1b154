"""Reading survival times and events. Polarity comes from names and words, never from counts."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from hypersurv.core.columns import is_missing, normal
from hypersurv.core.errors import InputError, listing
from hypersurv.core.origin import DAYS, UNKNOWN
from hypersurv.data.readers.tables import to_number

_WORDS = dict.fromkeys(
    {"dead", "deceased", "died", "death", "event", "progression", "progressed", "recurred"}
    | {"recurred_progressed", "relapse", "relapsed", "dead_with_tumor", "dead_of_disease"},
    True,
) | dict.fromkeys(
    {"alive", "living", "censored", "no_event", "diseasefree", "disease_free"}
    | {"alive_or_dead_tumor_free", "lost_to_follow_up"},
    False,
)
_FLAGS = dict.fromkeys(["1", "true", "yes", "y", "t"], True)
_FLAGS |= dict.fromkeys(["0", "false", "no", "n", "f"], False)


@dataclass(frozen=True)
class OutcomeColumns:
    """Where a table keeps an outcome.

    Attributes:
        time: The time column; for those without the event only, if ``event_time`` is given.
        event: The event column.
        flag_means: What a 1 in it means: ``"event"``, ``"censored"``, or ``None`` if unknown.
        unit: The unit of time.
        event_time: The time column of those who had the event, in GDC's layout.
        event_values: The cells that mean the event was observed, if the user has said.
    """

    time: str
    event: str
    flag_means: str | None = "event"
    unit: str = UNKNOWN
    event_time: str | None = None
    event_values: Collection[str] = ()

    @property
    def names(self) -> list[str]:
        """All the columns."""
        return [name for name in (self.time, self.event_time, self.event) if name]


def unit_in_name(column: str) -> str:
    """The unit of time that a column's name states."""
    words = normal(column).split("_")
    return next((unit for unit in DAYS if unit in words or unit[:-1] in words), UNKNOWN)


def read_outcomes(
    table: pd.DataFrame, ids: Sequence[str], columns: OutcomeColumns, source: object
) -> tuple[dict[str, tuple[float, bool]], dict[str, list[str]]]:
    """Each patient's time and event, and the patients without a usable one by reason."""
    meaning = _event_meanings(set(table[columns.event]), columns, source)
    found: dict[str, set[tuple[float, bool]]] = defaultdict(set)
    events: dict[str, set[bool]] = defaultdict(set)
    reasons: dict[str, str] = {}
    for patient, row in zip(ids, table[columns.names].to_dict("records"), strict=True):
        event = meaning.get(row[columns.event])
        column = columns.event_time if event and columns.event_time else columns.time
        time = to_number(row[column], f"{source}, column {column!r}, patient {patient}")
        if event is None:
            reasons[patient] = "no event status"
            continue
        events[patient].add(event)
        if 0 <= time < math.inf:
            found[patient].add((time, event))
        else:
            reasons[patient] = "a negative time" if time < 0 else "no time"
    conflicts = [p for p in events if len(events[p]) > 1 or len(found.get(p, ())) > 1]
    if conflicts:
        raise InputError(
            f"{source} gives conflicting outcomes for {listing(conflicts)}. "
            "Correct or remove the rows that disagree."
        )
    unusable = defaultdict(list)
    for patient, reason in reasons.items():
        if patient not in found:
            unusable[reason].append(patient)
    if not found:
        raise InputError(f"{source}: no patient has a usable outcome in {listing(columns.names)}.")
    return {patient: outcome.pop() for patient, outcome in found.items()}, dict(unusable)


def _plain(cell: str) -> str:
    return re.sub(r"\.0*$", "", cell.strip().casefold())


def _event_meanings(cells: set[str], columns: OutcomeColumns, source: object) -> dict[str, bool]:
    cells = {cell for cell in cells if not is_missing(cell)}
    where = f"{source}: the column {columns.event!r} holds {listing(sorted(cells))}"
    if columns.event_values:
        chosen = {_plain(value) for value in columns.event_values}
        if not chosen & {_plain(cell) for cell in cells}:
            raise InputError(f"{where}, and none of --event-values {listing(chosen)}.")
        return {cell: _plain(cell) in chosen for cell in cells}
    meanings = {}
    for cell in cells:
        word = normal(re.sub(r"^\d\s*:", "", cell))
        if word in _WORDS:
            meanings[cell] = _WORDS[word]
        elif _plain(cell) not in _FLAGS:
            raise InputError(
                f"{where}. Say which mean that the event happened with --event-values."
            )
        elif columns.flag_means is None:
            raise InputError(
                f"{where}, where 1 could mean the event or censoring. Pass --event "
                f"{columns.event} if it means the event, or --censored {columns.event} if not."
            )
        else:
            meanings[cell] = _FLAGS[_plain(cell)] == (columns.flag_means == "event")
    return meanings
