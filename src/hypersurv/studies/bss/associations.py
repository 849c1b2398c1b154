"""Does BSS go with retrieval and survival, and do the references rank observers alike?"""

import itertools

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from hypersurv.studies.bss.agreement import HOSPITAL_CODE, Rows


def correlations(samples: pd.DataFrame, target: str) -> Rows:
    """Pearson's r of ``bss`` with ``target``: over all rows, as the paper has it, and over means.

    The rows of one observer are not independent, so ``paper_p`` is too small.

    Args:
        samples: Rows with ``cohort``, ``reference``, ``observer``, ``bss`` and the target.
        target: The column to correlate with.
    """
    rows = []
    measured = samples.dropna(subset=target)
    for (cohort, reference), table in measured.groupby(["cohort", "reference"], sort=False):
        means = table.groupby("observer")[["bss", target]].mean()
        row = {"cohort": cohort, "reference": reference, "with": target, "samples": len(table)}
        row["r"], row["paper_p"] = _pearson(table, target)
        row["observers"] = len(means)
        row["r_of_means"], row["p_of_means"] = _pearson(means, target)
        rows.append(row)
    return rows


def kappas(scores: pd.DataFrame) -> Rows:
    """Cohen's kappa between two references' ranks of the observers in the table ``scores``."""
    scores = scores[scores["observer"] != HOSPITAL_CODE]
    if scores["observer"].nunique() < 2:
        return []
    rank = scores.groupby(["cohort", "reference", "k"])["bss"].rank(method="min", ascending=False)
    ranks = scores.assign(rank=rank).pivot(
        index=["cohort", "k", "observer"], columns="reference", values="rank"
    )
    rows = []
    for first, second in itertools.combinations(scores["reference"].unique(), 2):
        pair = ranks[[first, second]].dropna().astype(int)
        kappa = cohen_kappa_score(pair[first], pair[second])
        rows.append({"reference": first, "and": second, "ranks": len(pair), "kappa": kappa})
    return rows


def _pearson(table: pd.DataFrame, target: str) -> tuple[float, float]:
    if len(table) < 3 or table["bss"].nunique() < 2 or table[target].nunique() < 2:
        return np.nan, np.nan
    r, p = stats.pearsonr(table["bss"], table[target])
    return float(r), float(p)
