"""Recognising which columns of a clinical table hold the outcome."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from hypersurv.core.columns import normal
from hypersurv.core.errors import InputError, listing, warn
from hypersurv.core.origin import DAYS, UNKNOWN
from hypersurv.data.readers.outcomes import OutcomeColumns, unit_in_name
from hypersurv.data.readers.tables import find_column, first_column

# Source, time column, event column, what a 1 means, unit.
_LAYOUTS = (
    ("cBioPortal", "os_months", "os_status", "event", "months"),
    ("cBioPortal", "overall_survival_months", "overall_survival_status", "event", "months"),
    ("UCSC Xena", "os_time", "os", "event", "days"),
    ("UCSC Xena", "os", "os_ind", "event", "days"),
    ("UCSC Xena", "time_to_event", "event", "event", UNKNOWN),
    ("MCAT", "survival_months", "censorship", "censored", "months"),
    ("PANTHER", "os_survival_days", "os_censorship", "censored", "days"),
)
_GDC = (
    ("days_to_last_follow_up", "days_to_last_followup", "last_contact_days_to"),
    ("vital_status",),
    ("days_to_death", "death_days_to"),
)
_UNIT = "(?:days?|weeks?|months?|years?)"
_TIME = rf"(?:(?:time|survival|surv|follow_?up)(?:_time)?(?:_{_UNIT})?|{_UNIT}|futime)"
_EVENT = r"(?:event|dead|death|died|deceased)"
_EITHER = r"(?:(?:vital_|survival_)?status|fustat|censor(?:ed|ship|ing)?)"


def find_outcome(
    columns: Collection[str],
    source: object,
    *,
    time: str | None = None,
    event: str | None = None,
    censored: str | None = None,
    unit: str | None = None,
    event_values: Collection[str] = (),
) -> tuple[str, OutcomeColumns | None]:
    """The table's layout and outcome columns. What the user names overrides what is recognised."""
    if event and censored:
        raise InputError("Give --event or --censored, not both.")
    if unit is not None and unit not in DAYS:
        raise InputError(f"The time unit must be one of {listing(DAYS)}, not {unit!r}.")
    layout, known = _recognise(columns)
    if time:
        time = find_column(columns, time, source)
    if flag := event or censored:
        flag = find_column(columns, flag, source)
        if event and "censor" in normal(flag) and not event_values:
            raise InputError(
                f"{source}: --event names {flag!r}, where 1 usually means censored. Pass "
                f"--censored {flag}, or add --event-values 1 if 1 does mean the event."
            )
    if known and (time or known.time) == known.time and (flag or known.event) == known.event:
        found = known
    else:
        layout = "plain"
        prefix = "(?:os_|overall_)?"
        time = time or _only(columns, prefix + _TIME, "--time", source)
        flag = flag or _only(columns, f"{prefix}(?:{_EVENT}|{_EITHER})", "--event", source)
        if not time and not flag:
            return layout, None
        if not time or not flag:
            raise InputError(
                f"{source} has {time or flag!r} but no column that is clearly the "
                f"{'event' if time else 'time'}. Name it with {'--event' if time else '--time'}, "
                f"or pass --no-outcomes. The columns are: {listing(columns, 20)}."
            )
        found = OutcomeColumns(time, flag, _flag_meaning(flag), unit_in_name(time))
    if event or censored:
        found = replace(found, flag_means="event" if event else "censored")
    if unit and found.unit not in (unit, UNKNOWN):
        warn(f"{source}: {found.time!r} looks like {found.unit}, and is read as {unit} as asked.")
    return layout, replace(found, unit=unit or found.unit, event_values=event_values)


def find_endpoint(columns: Collection[str], endpoint: str, source: object) -> OutcomeColumns:
    """The columns of another endpoint: a prefix such as ``dss``, or ``TIME,EVENT``."""
    if "," in endpoint:
        time, flag = (find_column(columns, c.strip(), source) for c in endpoint.split(",", 1))
    else:
        prefix, remedy = re.escape(normal(endpoint)), "--endpoint TIME,EVENT"
        time = _only(columns, f"{prefix}_{_TIME}", remedy, source)
        flag = _only(columns, f"{prefix}(?:_{_EVENT}|_{_EITHER})?", remedy, source)
        if not time or not flag:
            raise InputError(
                f"{source} has no time and event columns that start with {endpoint!r}. "
                f"Name them as {remedy}. The columns are: {listing(columns, 20)}."
            )
    means = "censored" if "censor" in normal(flag) else "event"
    return OutcomeColumns(time, flag, means, unit_in_name(time))


def _recognise(columns: Collection[str]) -> tuple[str, OutcomeColumns | None]:
    for layout, time_name, event_name, means, unit in _LAYOUTS:
        time, event = first_column(columns, [time_name]), first_column(columns, [event_name])
        if time and event:
            stated = "days" if time.startswith("_") else unit
            return layout, OutcomeColumns(time, event, means, stated)
    # GDC's current exports put the entity before each name: demographic.vital_status.
    short = {column.rpartition(".")[2]: column for column in reversed(list(columns))}
    time, event, death = (first_column(short, names) for names in _GDC)
    if time and event and death:
        return "GDC", OutcomeColumns(short[time], short[event], None, "days", short[death])
    return "plain", None


def _flag_meaning(column: str) -> str | None:
    return "event" if re.search(f"{_EVENT}$", normal(column)) else None


def _only(columns: Iterable[str], pattern: str, flag: str, source: object) -> str:
    found = [column for column in columns if re.fullmatch(pattern, normal(column))]
    if len(found) > 1:
        raise InputError(f"{source}: any of {listing(found)} could be meant. Choose with {flag}.")
    return found[0] if found else ""
