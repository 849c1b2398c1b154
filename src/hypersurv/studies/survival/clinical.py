"""The tables of a clinical paper: who the patients are, hazard ratios, and subgroups."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg

from hypersurv.core.columns import is_missing, normal
from hypersurv.inputs.covariates import as_number, categories, cell_of
from hypersurv.studies.bootstrap import draws, interval

_USUAL = ("age", "sex", "gender", "stage", "grade", "site", "hospital")
_MOST_LEVELS = 10


def clinical_tables(
    predictions: pd.DataFrame, clinical: pd.DataFrame, adjust: Sequence[str], by: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """The three tables of one cohort. ``clinical`` holds text, indexed by patient."""
    clinical = clinical.loc[predictions["patient_id"]].reset_index(drop=True)
    table = predictions.reset_index(drop=True)
    # Each fold's model has a scale of its own.
    risk = table.groupby("fold")["risk"]
    table["risk"] = ((table["risk"] - risk.transform("mean")) / risk.transform("std")).fillna(0)
    named = {*_USUAL, *map(normal, (*adjust, *by))}
    shown = clinical[[name for name in clinical if normal(name) in named]]
    adjusting = clinical[[name for name in clinical if normal(name) in map(normal, adjust)]]
    grouping = [n for n in shown if normal(n) in map(normal, by) or not _is_measure(shown[n])]
    return {
        "characteristics": characteristics(table, shown),
        "hazard_ratios": hazard_ratios(table, adjusting),
        "subgroups": subgroups(table, shown[grouping]),
    }


def _is_measure(cells: pd.Series) -> bool:
    numbers = pd.to_numeric(cells[cells != ""], errors="coerce")
    is_code = normal(str(cells.name)) in ("site", "hospital")
    return numbers.nunique() > _MOST_LEVELS and numbers.notna().mean() > 0.95 and not is_code


def characteristics(table: pd.DataFrame, clinical: pd.DataFrame) -> pd.DataFrame:
    """Counts with shares, and medians with quartiles."""

    def count(number: int) -> str:
        return f"{number} ({number / len(table):.0%})"

    def quartiles(values: pd.Series) -> str:
        return "{:.3g} ({:.3g} to {:.3g})".format(*values.quantile([0.5, 0.25, 0.75]))

    rows = [("patients", "", str(len(table))), ("events", "", count(table["event"].sum()))]
    rows.append(("time", "median (quartiles)", quartiles(table["time"])))
    rows += [("modalities", n, count(c)) for n, c in table["modalities"].value_counts().items()]
    for name, cells in clinical.items():
        stated = cells[~cells.map(is_missing)]
        if _is_measure(stated):
            numbers = pd.to_numeric(stated, errors="coerce")
            rows.append((name, "median (quartiles)", quartiles(numbers)))
        elif stated.nunique() > _MOST_LEVELS:
            rows.append((name, "distinct values", str(stated.nunique())))
        else:
            rows += [(name, n, count(c)) for n, c in stated.value_counts().sort_index().items()]
        if len(stated) < len(cells):
            rows.append((name, "missing", count(len(cells) - len(stated))))
    return pd.DataFrame(rows, columns=["characteristic", "level", "value"])


def hazard_ratios(table: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    """Cox models stratified by fold, on complete cases, with Efron's rule for ties."""
    designs = {"alone": table[["risk"]].set_axis(["risk, per SD"], axis=1)}
    if len(covariates.columns):
        terms = [_terms(str(name), cells) for name, cells in covariates.items()]
        designs["adjusted"] = pd.concat([designs["alone"], *terms], axis=1)
    rows = []
    for model, design in designs.items():
        design = design.loc[:, (design.nunique() > 1) | (design.columns == "risk, per SD")].dropna()
        own, figures, note = table.loc[design.index], np.full((design.shape[1], 4), math.nan), ""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)
                warnings.simplefilter("error", RuntimeWarning)
                outcome = {"status": own["event"].to_numpy(), "strata": own["fold"].to_numpy()}
                fit = PHReg(
                    own["time"].to_numpy(), design.to_numpy(), ties="efron", **outcome
                ).fit()
                figures = np.c_[np.exp(np.c_[fit.params, fit.conf_int()]), fit.pvalues]
        except (ValueError, Warning, np.linalg.LinAlgError):
            note = "the fit did not converge: too few events, or a constant term"
        for term, values in zip(design, figures, strict=True):
            rows.append((model, term, *values, len(own), note))
    names = ["model", "term", "hazard_ratio", "low", "high", "p", "patients", "note"]
    return pd.DataFrame(rows, columns=names)


def _terms(name: str, column: pd.Series) -> pd.DataFrame:
    cells = pd.Series([cell_of({name: cell}, name) for cell in column])
    if levels := categories(name, list(cells)):
        marks = {f"{name}: {x} against {levels[0]}": cells == x for x in levels[1:]}
        return pd.DataFrame(marks, cells.index, dtype=float).mask(cells == "", axis=0)
    return pd.DataFrame({f"{name}, per unit": [as_number(cell) for cell in cells]}, dtype=float)


def subgroups(table: pd.DataFrame, clinical: pd.DataFrame) -> pd.DataFrame:
    """The C-index within each value of each column, on risks standardised within folds."""
    rows = []
    for name, cells in clinical.items():
        for level, own in table.assign(fold=0).groupby(cells.replace("", "missing")):
            values = draws(own)
            note = "no pair of patients is comparable" if values[0].isnan() else ""
            counts = len(own), int(own["event"].sum())
            rows.append((name, level, *counts, float(values[0]), *interval(values), note))
    names = ["column", "level", "patients", "events", "c_index", "low", "high", "note"]
    return pd.DataFrame(rows, columns=names)
