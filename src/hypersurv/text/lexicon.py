"""The word lists and patterns by which reports are read, as data that a user can replace."""

import functools
import re
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from hypersurv.core.errors import InputError


@functools.cache
def compiled(*patterns: str) -> re.Pattern[str]:
    """One case-blind expression that matches any of ``patterns``; with none it never matches."""
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns) or "(?!)", re.IGNORECASE)


def _check_pattern(pattern: str) -> str:
    try:
        compiled(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Rule(_Strict):
    """One way in which a report states a fact."""

    pattern: Pattern
    value: float = 1.0
    scale: float = 1.0


class Fact(_Strict):
    """A number read from a report. ``english.yaml`` explains the fields."""

    rules: list[Rule]
    combine: Literal["max", "median", "count"] = "max"
    near: Pattern | None = None
    not_near: Pattern | None = None
    affirmed: bool = False
    ratio: bool = False
    log: bool = False


class Lexicon(_Strict):
    """Everything that the library assumes about the language of reports."""

    blank: list[Pattern]
    boundary: list[Pattern]
    negation: list[Pattern]
    relevance: list[Pattern]
    numerals: dict[str, float]
    facts: dict[str, Fact]

    def __hash__(self) -> int:
        return hash((*self.negation, *self.relevance, *self.facts))


@functools.cache
def english() -> Lexicon:
    """The built-in lexicon."""
    return Lexicon(**yaml.safe_load(Path(__file__).with_name("english.yaml").read_bytes()))


def load_lexicon(path: str | Path | None) -> Lexicon:
    """The built-in lexicon, with the keys of the YAML file at ``path`` in place of its own."""
    if path is None:
        return english()
    try:
        return Lexicon(**{**english().model_dump(), **yaml.safe_load(Path(path).read_bytes())})
    except (OSError, TypeError, yaml.YAMLError, ValidationError) as error:
        raise InputError(f"{path} is not a usable lexicon: {error}") from error
