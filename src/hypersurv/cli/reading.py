"""What ``build`` shows: a few patients as they were read, so that a misreading stands out."""

from collections.abc import Mapping
from typing import Any

from hypersurv.cli import display
from hypersurv.workflows.inspect import preview


def show(path: str, summary: Mapping[str, Any]) -> None:
    """Print what a new store holds, and some of its patients."""
    display.cohort(summary)
    cells = preview(path).map(_printable).rename(columns=_printable)
    display.say("")
    display.table(cells, "Some patients, as read")


def _printable(text: str) -> str:
    return "".join(mark if mark.isprintable() or mark == "\n" else " " for mark in text)
