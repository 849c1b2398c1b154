"""Intervals for fold-mean C-indexes, by resampling patients. One draw serves every model."""

import math
import zlib
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from hypersurv.functional.concordance import weighted_concordance

DRAWS = 1000
_NORMAL_QUANTILE = 1.959964


def resamples(count: int, name: str = "") -> Tensor:
    """How often each patient is drawn, as ``(1 + DRAWS, count)``. Row 0 is the sample itself.

    Args:
        count: The number of patients.
        name: Text that seeds the draws.
    """
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    drawn = torch.randint(count, (DRAWS, count), generator=generator)
    weights = torch.zeros(DRAWS + 1, count, dtype=torch.float64)
    weights[0] = 1
    weights[1:].scatter_add_(1, drawn, torch.ones_like(weights[1:]))
    return weights


def fold_draws(table: pd.DataFrame, column: str = "risk") -> Tensor:
    """``(folds, 1 + DRAWS)`` C-indexes of one cohort. Equal sets of patients get equal draws.

    Args:
        table: A row for each patient, with ``patient_id``, ``fold``, ``time`` and ``event``.
        column: The column of risks.
    """
    table = table.sort_values("patient_id")
    weights = resamples(len(table), table["patient_id"].iloc[0])
    risk, time, event, fold = (
        torch.tensor(table[name].to_numpy(float)) for name in (column, "time", "event", "fold")
    )
    by_fold = []
    for label in fold.unique():
        rows = fold == label
        outcomes = time[rows], event[rows].bool()
        by_fold.append(weighted_concordance(risk[rows], *outcomes, weights[:, rows]))
    return torch.stack(by_fold)


def draws(table: pd.DataFrame, column: str = "risk") -> Tensor:
    """The ``(1 + DRAWS,)`` means over cohorts of the mean C-index over folds.

    Args:
        table: As for :func:`fold_draws`, with a ``cohort`` column too.
        column: The column of risks.
    """
    cohorts = [fold_draws(rows, column).nanmean(dim=0) for _, rows in table.groupby("cohort")]
    return torch.stack(cohorts).nanmean(dim=0)


def interval(values: Tensor) -> list[float]:
    """The ends of the central 95% of ``(1 + DRAWS,)`` values, leaving out the sample's own."""
    if values[1:].isnan().all():
        return [math.nan, math.nan]
    return values[1:].nanquantile(values.new_tensor([0.025, 0.975])).tolist()


def wilson(
    share: float, variance: float, trials: float, quantile: float = _NORMAL_QUANTILE
) -> list[float]:
    """The ends of Wilson's interval, which stays between 0 and 1 and is not narrow near them.

    Args:
        share: An estimate between 0 and 1.
        variance: The estimate's variance.
        trials: The number of independent trials to assume for a share of exactly 0 or 1, whose
            variance says nothing.
        quantile: The half-width in standard errors; by default that of 95%.
    """
    if math.isnan(share):
        return [math.nan, math.nan]
    one_trial = share * (1 - share)
    width = quantile**2 * (variance / one_trial if one_trial > 0 else 1 / trials)
    centre = (share + width / 2) / (1 + width)
    margin = math.sqrt(width * one_trial + width**2 / 4) / (1 + width)
    ends = torch.tensor([centre - margin, centre + margin], dtype=torch.float64)
    # Rounding must not put an end past the estimate, or outside 0 to 1.
    return ends.clamp(ends.new_tensor([0, share]), ends.new_tensor([share, 1])).tolist()


def estimate(name: str, values: Tensor) -> dict[str, Any]:
    """The figure ``name`` and ``name_interval``, from its ``(1 + DRAWS,)`` values."""
    return {name: float(values[0]), f"{name}_interval": interval(values)}
