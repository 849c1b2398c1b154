"""Extra modalities: a table with a row a patient, or a folder with a file a patient."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hypersurv.core.columns import names_outcome
from hypersurv.core.errors import InputError, listing
from hypersurv.data.readers.clinical import patient_column
from hypersurv.data.readers.identifiers import Matcher
from hypersurv.data.readers.slides import find_slides, read_features
from hypersurv.data.readers.tables import read_table, to_number

# The built-in modalities, and the names of the linear branch's blocks and of the baselines.
_TAKEN = (
    *("slides", "genes", "reports", "covariates", "sum", "joint_linear"),
    *("terms", "facts", "grams", "affirmed", "negated"),
)


@dataclass
class Extra:
    """An extra modality.

    Attributes:
        values: Each patient's ``(width,)`` vector or ``(n, width)`` rows, NaN where missing.
        columns: The names of a table's columns; ``None`` for a folder of files.
        left_out: What was not read, by reason.
    """

    values: dict[str, NDArray[np.float32]]
    columns: list[str] | None
    left_out: dict[str, list[str]]


def check_names(names: Collection[str]) -> None:
    """Stop unless each of ``names`` can name an extra modality."""
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
            raise InputError(
                f"{name!r} cannot name a modality. Use letters, digits and _, and start with a "
                "letter."
            )
        if name.lower() in _TAKEN:
            raise InputError(f"{name!r} is taken. Call the modality none of {', '.join(_TAKEN)}.")
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"Two of the modalities {listing(names)} have one name. Rename one.")


def read_extra(
    path: Path,
    matcher: Matcher,
    outcome_columns: Collection[str] = (),
    outcomes: Mapping[str, tuple[float, bool]] | None = None,
) -> Extra:
    """Read the table or folder at ``path``, for the patients that ``matcher`` knows."""
    if path.is_dir():
        return _from_files(path, matcher)
    return _from_table(path, matcher, outcome_columns)


def _from_files(folder: Path, matcher: Matcher) -> Extra:
    paths = find_slides(folder)
    matches = matcher.match([path.stem for path in paths], folder, by_prefix=True)
    values = {}
    file_of_width = {}
    for patient, positions in matches.positions.items():
        parts = [read_features(paths[position]) for position in positions]
        for position, part in zip(positions, parts, strict=True):
            file_of_width[part.shape[-1]] = paths[position].name
        if len(file_of_width) > 1:
            widths = listing(f"{width} in {name}" for width, name in file_of_width.items())
            raise InputError(f"{folder} has unequal widths: {widths}. Keep one kind in a folder.")
        values[patient] = parts[0] if len(parts) == 1 else np.vstack(parts)
    return Extra(values, None, matches.left_out)


def _from_table(path: Path, matcher: Matcher, outcome_columns: Collection[str]) -> Extra:
    table = read_table(path)
    names = list(table.pop(patient_column(table, path)))
    outcome = [name for name in table.columns if name in outcome_columns or names_outcome(name)]
    table = table.drop(columns=outcome)
    matches = matcher.match(names, path)
    values = {}
    for patient, positions in matches.positions.items():
        if len(positions) > 1:
            raise InputError(f"{path} has several rows for {patient}. Keep one for each patient.")
        cells = table.iloc[positions[0]].items()
        row = [to_number(cell, f"{path}, column {name!r}") for name, cell in cells]
        if not np.isnan(row).all():
            values[patient] = np.array(row, np.float32)
    if not values:
        raise InputError(f"{path} holds no numbers for any patient.")
    return Extra(values, list(table.columns), matches.left_out | {"an outcome": outcome})
