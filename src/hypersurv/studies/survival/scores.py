"""Discrimination and calibration of predictions, cohort by cohort."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sksurv import metrics
from sksurv.compare import compare_survival
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from hypersurv.functional.curves import curve_at
from hypersurv.studies.bootstrap import draws, estimate, fold_draws
from hypersurv.studies.survival.predictions import BASELINE, BRANCH, MASKED, Predictions

_TIMES = 10
_CALIBRATION_GROUPS = 5


def score(folds: Sequence[Predictions]) -> dict[str, Any]:
    """The contents of ``metrics.json``. What cannot be computed is NaN, with its reason.

    Args:
        folds: Each fold's predictions for its held-out patients.
    """
    table = pd.concat([fold.table for fold in folds], ignore_index=True)
    horizon = float(np.median([fold.horizon for fold in folds]))
    at = torch.tensor([horizon], dtype=torch.float64)
    table["chance"] = torch.cat([curve_at(f.curves, f.edges, at)[:, 0] for f in folds]).numpy()
    cohorts = {}
    for name, members in table.groupby("cohort", sort=False):
        reasons: dict[str, str] = {}
        per_fold = dict(
            zip(sorted(members["fold"].unique()), fold_draws(members)[:, 0], strict=True)
        )
        undefined = [fold for fold, value in per_fold.items() if value.isnan()]
        for fold in undefined:
            reasons[f"c_index, fold {fold}"] = "no pair of patients is comparable"
        cohorts[name] = {
            **_concordances(members),
            "folds": {str(fold): float(value) for fold, value in per_fold.items()},
            **_over_time(folds, members, reasons),
            "log_rank_p": _attempt("log_rank_p", reasons, _log_rank, members),
            "calibration": calibration(members, horizon, reasons),
            "not_computed": reasons,
        }
    return {**_concordances(table), "horizon": horizon, "cohorts": cohorts}


def _concordances(table: pd.DataFrame) -> dict[str, Any]:
    ours = draws(table)
    found: dict[str, Any] = {"patients": len(table), "events": int(table["event"].sum())}
    found |= estimate("c_index", ours)
    for key, prefix in (("baselines", BASELINE), ("branches", BRANCH), ("masking", MASKED)):
        found[key] = {}
        for column in (column for column in table if column.startswith(prefix)):
            theirs = draws(table.fillna({column: 0.0}), column)
            scores = estimate("c_index", theirs) | estimate("gain", ours - theirs)
            found[key][column.removeprefix(prefix)] = scores
    return found


def _outcomes(table: pd.DataFrame) -> NDArray[Any]:
    return np.asarray(Surv.from_arrays(table["event"].to_numpy(bool), table["time"].to_numpy()))


def _attempt(name: str, reasons: dict[str, str], compute: Callable[..., Any], *args: Any) -> float:
    try:
        with np.errstate(all="ignore"):
            value = float(compute(*args))
        if math.isnan(value):
            raise ValueError("too few events before the horizon, or patients after it")
    except (ValueError, ZeroDivisionError, np.linalg.LinAlgError) as error:
        reasons[name] = str(error)
        return math.nan
    return value


def _over_time(
    folds: Sequence[Predictions], cohort: pd.DataFrame, reasons: dict[str, str]
) -> dict[str, float]:
    """Uno's C, the Brier score and AUC up to each fold's horizon, as means over the folds."""
    found: dict[str, list[float]] = {"uno_c": [], "integrated_brier": [], "auc": []}
    for fold in folds:
        rows = (fold.table["cohort"] == cohort["cohort"].iloc[0]).to_numpy()
        if rows.any():
            for name, values in found.items():
                label = f"{name}, fold {fold.table['fold'].iloc[0]}"
                values.append(_attempt(label, reasons, _weighted, name, fold, rows, cohort))
    return {name: float(pd.Series(values).mean()) for name, values in found.items()}


def _weighted(name: str, fold: Predictions, rows: NDArray[np.bool_], cohort: pd.DataFrame) -> float:
    """One figure weighted by the chance of censoring, which the whole scored cohort estimates."""
    table = fold.table[rows]
    first, last = table["time"][table["event"] == 1].min(), table["time"].max()
    end = min(fold.horizon, last * (1 - 1e-9))
    if not first < end:
        raise ValueError("no event comes before the horizon")
    # Later times change nothing before the horizon, and may lie where censoring is certain.
    cut = (end + last) / 2
    capped = table.assign(time=table["time"].clip(upper=cut))
    capped["event"] *= table["time"] < cut
    everyone, test, risk = _outcomes(cohort), _outcomes(capped), table["risk"].to_numpy()
    if name == "uno_c":
        return float(metrics.concordance_index_ipcw(everyone, test, risk, tau=end)[0])
    times = np.linspace(first, end, _TIMES)
    if name == "auc":
        return float(metrics.cumulative_dynamic_auc(everyone, test, risk, times)[1])
    curves = curve_at(fold.curves[torch.tensor(rows)], fold.edges, torch.from_numpy(times))
    return float(metrics.integrated_brier_score(everyone, test, curves.numpy(), times))


def _log_rank(table: pd.DataFrame) -> float:
    if "risk_group" not in table:
        raise ValueError("the checkpoint holds no risk threshold: it is not from cv or train")
    if table["risk_group"].nunique() < 2:
        raise ValueError("every patient is in one risk group")
    return float(compare_survival(_outcomes(table), table["risk_group"].to_numpy())[1])


def kaplan_meier(table: pd.DataFrame) -> pd.DataFrame:
    """The survival curve from time 0, with a pointwise 95% log-log band.

    Args:
        table: A row for each patient, with ``time`` and ``event``.

    Returns:
        A row for each step, with ``time``, ``survival``, ``low`` and ``high``.
    """
    event, time = table["event"].to_numpy(bool), table["time"].to_numpy(float)
    times, survival, (low, high) = kaplan_meier_estimator(event, time, conf_type="log-log")
    times = np.r_[0, times]
    survival, low, high = (np.r_[1, values] for values in (survival, low, high))
    # The log-log band has no width at 1 or 0. Before the first event, the exact binomial bound
    # on those still followed takes its place; after the last, the step before keeps its bound.
    followed = len(time) - np.searchsorted(np.sort(time), times)
    low = np.where(survival == 1, 0.025 ** (1 / followed), low)
    high = np.where(survival == 0, np.roll(high, 1), high)
    return pd.DataFrame({"time": times, "survival": survival, "low": low, "high": high})


def calibration(table: pd.DataFrame, horizon: float, reasons: dict[str, str]) -> dict[str, Any]:
    """Predicted and Kaplan-Meier survival at a horizon, overall and by fifths of prediction.

    Args:
        table: A row for each patient, with ``time``, ``event`` and ``chance``, the predicted
            survival at the horizon.
        horizon: A time.
        reasons: Receives the reason if the observed survival cannot be computed.
    """

    def compare(members: pd.DataFrame) -> dict[str, float]:
        curve = kaplan_meier(members)
        step = curve[curve["time"] <= horizon].iloc[-1]
        if members["time"].max() < horizon and step["survival"] > 0:
            step = step * math.nan
        observed = {"observed": step["survival"], "low": step["low"], "high": step["high"]}
        return {"patients": len(members), "predicted": float(members["chance"].mean())} | observed

    fifth = (table["chance"].rank(method="first") - 1) * _CALIBRATION_GROUPS // len(table)
    overall = compare(table)
    if math.isnan(overall["observed"]):
        reasons["calibration"] = "nobody is followed up to the horizon"
    ratio = (1 - overall["observed"]) / max(1 - overall["predicted"], 1e-12)
    groups = [compare(members) for _, members in table.groupby(fifth)]
    return overall | {"observed_over_expected": ratio, "groups": groups}
