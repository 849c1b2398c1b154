"""Progress bars, shown on a terminal's standard error and nowhere else."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

console = Console(stderr=True)


def progress_bar() -> Progress:
    """An empty display that disappears when it stops."""
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield ``items`` under a progress bar."""
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=escape(description))
