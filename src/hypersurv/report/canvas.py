"""What the figures share: their look, their files, and users' text kept as text."""

import io
import json
import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hypersurv.core.errors import InputError, suggestion
from hypersurv.core.files import unquote

BLUE, RED, GREY = "#0072b2", "#d55e00", "#6b7280"
COLOURS = (BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", GREY, "#000000")
_NAMES = ("patient_id", "cohort", "observer", "reference")


def canvas(rows: int = 1, height: float = 3.6, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure of one column, narrow enough for a phone. It is not registered with pyplot."""
    figure = Figure(figsize=(5.4, height), layout="constrained")
    axes = list(figure.subplots(rows, squeeze=False, **options)[:, 0])
    for own in axes:
        own.spines[["top", "right"]].set_visible(False)
        own.set_prop_cycle(color=COLOURS)
    return figure, axes


def plain(text: object) -> str:
    """A label that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def svg(figure: Figure) -> str:
    """A figure as a vector file that needs no font."""
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "hypersurv"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(text, format="svg", dpi=200, metadata={"Date": None})
    return text.getvalue()


def load_table(folder: str | Path, name: str) -> pd.DataFrame:
    """A table that a command wrote."""
    names = dict.fromkeys(_NAMES, unquote)
    return pd.read_csv(_existing(folder, name), converters=names)


def load_json(folder: str | Path, name: str) -> dict[str, Any]:
    """A JSON file that a command wrote, with NaN back in place of ``null``."""

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restore(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restore(item) for item in value]
        return math.nan if value is None else value

    return dict(restore(json.loads(_existing(folder, name).read_bytes())))


def _existing(folder: str | Path, name: str) -> Path:
    if not (path := Path(folder) / name).is_file():
        raise InputError(f"{folder} has no {name}. Give a folder that the command has written.")
    return path


def choose_cohort(known: Any, cohort: str | None) -> str:
    """The cohort asked for, or else the first."""
    names = list(dict.fromkeys(known))
    if cohort is not None and cohort not in names:
        raise InputError(f"The results have no cohort {cohort!r}. {suggestion(cohort, names)}")
    return cohort or str(names[0])
