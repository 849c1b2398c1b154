"""The tables of a clinical paper: who the patients are, hazard ratios, and subgroups."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from statsmodels.duration.hazard_regression import PHReg

from hypersurv.core.columns import is_missing, normal
from hypersurv.preprocessing.covariates import as_number, categories, cell_of
from hypersurv.studies.bootstrap import draws, wilson

_USUAL = ("age", "sex", "gender", "stage", "grade", "site", "hospital")
_MOST_LEVELS = 10


def clinical_tables(
    predictions: pd.DataFrame, clinical: pd.DataFrame, adjust: Sequence[str], by: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """The tables ``characteristics``, ``hazard_ratios`` and ``subgroups`` of one cohort.

    Args:
        predictions: The cohort's rows of ``predictions.csv``.
        clinical: Its clinical columns as text, indexed by patient.
        adjust: The columns that the hazard ratio is adjusted for.
        by: The columns that define subgroups, besides the usual categories.
    """
    clinical = clinical.loc[predictions["patient_id"]].reset_index(drop=True)
    table = standardised(predictions.reset_index(drop=True))
    named = {*_USUAL, *map(normal, (*adjust, *by))}
    shown = clinical[[name for name in clinical if normal(name) in named]]
    adjusting = clinical[[name for name in clinical if normal(name) in map(normal, adjust)]]
    grouping = [n for n in shown if normal(n) in map(normal, by) or not _is_measure(shown[n])]
    return {
        "characteristics": characteristics(table, shown),
        "hazard_ratios": hazard_ratios(table, adjusting),
        "subgroups": subgroups(table, shown[grouping]),
    }


def standardised(table: pd.DataFrame) -> pd.DataFrame:
    """A table's ``risk`` as z-scores within each ``fold``, whose model has a scale of its own."""
    by_fold = table.groupby("fold")["risk"]
    scores = (table["risk"] - by_fold.transform("mean")) / by_fold.transform("std")
    return table.assign(risk=scores.fillna(0))


def _is_measure(cells: pd.Series) -> bool:
    numbers = pd.to_numeric(cells[cells != ""], errors="coerce")
    is_code = normal(str(cells.name)) in ("site", "hospital")
    return numbers.nunique() > _MOST_LEVELS and numbers.notna().mean() > 0.95 and not is_code


def characteristics(table: pd.DataFrame, clinical: pd.DataFrame) -> pd.DataFrame:
    """Counts with shares, and medians with quartiles, of predictions and ``clinical`` rows."""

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
    """Cox models stratified by fold, on complete cases, with Efron's rule for ties.

    Args:
        table: A row for each patient, with a standardised ``risk``, ``time``, ``event``, ``fold``.
        covariates: The columns to adjust for, as text, with the same index.
    """
    designs = {"alone": table[["risk"]].set_axis(["risk, per SD"], axis=1)}
    if len(covariates.columns):
        terms = [_terms(str(name), cells) for name, cells in covariates.items()]
        designs["adjusted"] = pd.concat([designs["alone"], *terms], axis=1)
    rows = []
    for model, design in designs.items():
        informative = (design.nunique() > 1) | (design.columns == "risk, per SD")
        design = design.loc[:, informative].dropna()
        try:
            figures, note = _cox_figures(table.loc[design.index], design), ""
        except (ValueError, Warning, np.linalg.LinAlgError):
            figures = np.full((design.shape[1], 4), math.nan)
            note = "the fit did not converge: too few events, or a constant term"
        for term, values in zip(design, figures, strict=True):
            rows.append((model, term, *values, len(design), note))
    names = ["model", "term", "hazard_ratio", "low", "high", "p", "patients", "note"]
    return pd.DataFrame(rows, columns=names)


def _cox_figures(table: pd.DataFrame, design: pd.DataFrame) -> NDArray[np.float64]:
    """Each term's hazard ratio, the ends of Wald's interval, and p. Warnings are raised."""
    time, event, fold = (table[name].to_numpy() for name in ("time", "event", "fold"))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        fit = PHReg(time, design.to_numpy(), status=event, strata=fold, ties="efron").fit()
        ratios = np.exp(np.column_stack([fit.params, fit.conf_int()]))
        return np.column_stack([ratios, fit.pvalues])


def _terms(name: str, column: pd.Series) -> pd.DataFrame:
    cells = pd.Series([cell_of({name: cell}, name) for cell in column])
    levels = categories(name, list(cells))
    if levels:
        marks = {f"{name}: {x} against {levels[0]}": cells == x for x in levels[1:]}
        return pd.DataFrame(marks, cells.index, dtype=float).mask(cells == "", axis=0)
    return pd.DataFrame({f"{name}, per unit": [as_number(cell) for cell in cells]}, dtype=float)


def subgroups(table: pd.DataFrame, clinical: pd.DataFrame) -> pd.DataFrame:
    """The C-index within each value of each column.

    A subgroup may have a handful of events, where percentiles of the draws are too narrow, so its
    interval is Wilson's on the draws' variance.

    Args:
        table: Predictions, with risks standardised within folds.
        clinical: The columns that define subgroups, as text, with the same index.
    """
    rows = []
    for name, cells in clinical.items():
        for level, members in table.assign(fold=0).groupby(cells.replace("", "missing")):
            values = draws(members)
            c_index, events = float(values[0]), int(members["event"].sum())
            drawn = values[~values.isnan()]
            variance = float(drawn.var()) if len(drawn) > 1 else math.nan
            ends = wilson(c_index, variance, events)
            note = "no pair of patients is comparable" if math.isnan(c_index) else ""
            rows.append((name, level, len(members), events, c_index, *ends, note))
    names = ["column", "level", "patients", "events", "c_index", "low", "high", "note"]
    return pd.DataFrame(rows, columns=names)
