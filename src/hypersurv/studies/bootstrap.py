"""Intervals for fold-mean C-indexes, by resampling patients. One draw serves every model."""

import math
import zlib
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from hypersurv.functional.concordance import weighted_concordance

DRAWS = 1000


def resamples(count: int, name: str = "") -> Tensor:
    """How often each patient is drawn, a row per draw. Row 0 is the sample itself."""
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    drawn = torch.randint(count, (DRAWS, count), generator=generator)
    weights = torch.zeros(DRAWS + 1, count, dtype=torch.float64)
    weights[0] = 1
    weights[1:].scatter_add_(1, drawn, torch.ones_like(weights[1:]))
    return weights


def fold_draws(table: pd.DataFrame, column: str = "risk") -> Tensor:
    """``(folds, draws)`` C-indexes of one cohort. Equal sets of patients get equal draws."""
    table = table.sort_values("patient_id")
    weights = resamples(len(table), table["patient_id"].iloc[0])
    risk, time, event, fold = (
        torch.tensor(table[name].to_numpy(float)) for name in (column, "time", "event", "fold")
    )
    folds = (fold == label for label in fold.unique())
    return torch.stack(
        [weighted_concordance(risk[f], time[f], event[f].bool(), weights[:, f]) for f in folds]
    )


def draws(table: pd.DataFrame, column: str = "risk") -> Tensor:
    """The mean over cohorts of the mean over folds, for each draw."""
    cohorts = [fold_draws(own, column).nanmean(dim=0) for _, own in table.groupby("cohort")]
    return torch.stack(cohorts).nanmean(dim=0)


def interval(values: Tensor) -> list[float]:
    """The central 95% of the draws."""
    if values[1:].isnan().all():
        return [math.nan, math.nan]
    return values[1:].nanquantile(values.new_tensor([0.025, 0.975])).tolist()


def estimate(name: str, values: Tensor) -> dict[str, Any]:
    """A figure and its interval, as they are recorded."""
    return {name: float(values[0]), f"{name}_interval": interval(values)}
