"""The library's one error and one warning, and the wording that their messages share."""

import difflib
import warnings
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in the user's files, arguments or config. The message names the cause."""


class HyperSurvWarning(UserWarning):
    """Something was left out or could not be computed, and the work went on."""


def warn(message: str) -> None:
    """Issue a :class:`HyperSurvWarning`."""
    warnings.warn(message, HyperSurvWarning, stacklevel=3)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Name the first few items, and count the rest."""
    names = [str(item)[:100] for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to ``name``, and lists the choices."""
    by_case = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_case, n=1)
    guess = f"Did you mean {by_case[nearest[0]]!r}? " if nearest else ""
    return f"{guess}The choices are: {listing(by_case.values(), 20) or 'none'}."
