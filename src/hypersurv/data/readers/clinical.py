"""Clinical tables: one row per patient, with the outcome if there is one."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from hypersurv.core.columns import ASSAY, is_missing
from hypersurv.core.errors import InputError, listing, warn
from hypersurv.data.readers.identifiers import ID_COLUMNS, canonical
from hypersurv.data.readers.layouts import find_outcome
from hypersurv.data.readers.outcomes import OutcomeColumns, read_outcomes
from hypersurv.data.readers.tables import find_column, first_column, read_table

_SLIDE_COLUMNS = ("slide_id", "slide", "slide_name", "filename", "file_name", "file")


@dataclass
class Clinical:
    """What was understood of a clinical table.

    Attributes:
        table: The text of every column, indexed by patient.
        outcomes: Each patient's time and event; empty without outcomes.
        unusable: The patients who were left out, by reason.
        slides: The patient of each slide, if the table lists slides.
    """

    table: pd.DataFrame
    layout: str
    id_column: str
    columns: OutcomeColumns | None
    outcomes: dict[str, tuple[float, bool]] = field(default_factory=dict)
    unusable: dict[str, list[str]] = field(default_factory=dict)
    slides: dict[str, str] = field(default_factory=dict)


def read_clinical(
    path: Path,
    *,
    id: str | None = None,
    time: str | None = None,
    event: str | None = None,
    censored: str | None = None,
    time_unit: str | None = None,
    event_values: Collection[str] = (),
    outcomes: bool = True,
) -> Clinical:
    """Read a clinical table, merging the repeated rows of a patient."""
    table = read_table(path)
    table = table[[column for column in table.columns if not ASSAY.search(column)]]
    id_column = patient_column(table, path, id)
    # TCGA's Biotab files repeat their header twice, in other words.
    table = table[~table[id_column].str.match("bcr_patient_|CDE_ID:")]
    nameless = table[id_column] == ""
    if nameless.any():
        warn(f"{path}: left out {nameless.sum()} rows without a patient in {id_column!r}.")
    table = table[~nameless]
    ids = [canonical(name) for name in table[id_column]]
    layout, columns = "plain", None
    if outcomes:
        layout, columns = find_outcome(
            list(table.columns.drop(id_column)),
            path,
            time=time,
            event=event,
            censored=censored,
            unit=time_unit,
            event_values=event_values,
        )
    stated = table.mask(table.map(is_missing)).drop(columns=id_column)
    merged = stated.groupby(pd.Index(ids), sort=False).first().astype(object)
    merged = merged.where(merged.notna(), "").reindex(list(dict.fromkeys(ids)))
    clinical = Clinical(merged, layout, id_column, columns)
    if slide_column := first_column(table.columns, _SLIDE_COLUMNS[:3]):
        clinical.slides = _slide_owners(list(table[slide_column]), ids, path)
    if columns:
        clinical.outcomes, clinical.unusable = read_outcomes(table, ids, columns, path)
        clinical.table = merged[merged.index.isin(clinical.outcomes)]
    return clinical


def patient_column(table: pd.DataFrame, path: Path, name: str | None = None) -> str:
    """The column of patient identifiers."""
    if name:
        return find_column(table.columns, name, path)
    known = first_column(table.columns, ID_COLUMNS)
    barcodes = (c for c in table.columns if re.match("TCGA[-._]", table[c].iloc[0], re.IGNORECASE))
    column = known or next(barcodes, None)
    if column is None:
        raise InputError(
            f"{path} has no column that is clearly the patient. Name it patient_id, or pass --id "
            f"for a clinical table. The columns are: {listing(table.columns, 20)}."
        )
    return str(column)


def read_slide_table(path: Path) -> dict[str, str]:
    """The patient of each slide."""
    table = read_table(path)
    slide_column = first_column(table.columns, _SLIDE_COLUMNS)
    if slide_column is None:
        raise InputError(f"{path} needs a slide_id column. It has: {listing(table.columns, 20)}.")
    patients = table[patient_column(table, path)]
    return _slide_owners(list(table[slide_column]), list(map(canonical, patients)), path)


def _slide_owners(slides: list[str], patients: list[str], path: Path) -> dict[str, str]:
    owners: dict[str, str] = {}
    for slide, patient in zip(slides, patients, strict=True):
        name = re.split(r"[/\\]", slide)[-1]
        if not is_missing(name) and owners.setdefault(name, patient) != patient:
            raise InputError(f"{path} gives the slide {name} to both {owners[name]} and {patient}.")
    return owners
