"""Paired gains in C-index, with intervals that cover both the patients and the seeds.

This is Obuchowski and Rockette's analysis of readers and cases, with Hillis's degrees of freedom,
where a seed plays the reader. A bootstrap of the patients gives the variance that all seeds share.
The scatter between seeds gives the rest. It is measured within each fold, since each fold's model
is trained from random numbers of its own: 3 seeds and 5 folds give 10 degrees of freedom, not 2.
The variance is never less than half the bootstrap's, which guards against seeds that happen to
agree. A floor at all of it would be too wide, since a bootstrap overstates tiny differences.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from scipy import stats
from statsmodels.stats.multitest import multipletests
from torch import Tensor

from hypersurv.studies.bootstrap import fold_draws
from hypersurv.studies.survival.comparison import MEAN, Run, by_cohort

LEVEL, POWER = 0.05, 0.8
HELPS, HURTS, CANNOT_TELL = "helps", "hurts", "cannot tell"
_COLUMNS = ["method", "cohort", "seeds", "c_index", "sd", "gain", "low", "high", "p", "verdict"]
_COLUMNS += ["detectable", "uncorrected_p", "parameters", "seconds"]


@dataclass
class Gain:
    """A difference, its standard error, and that error's degrees of freedom."""

    value: float
    error: float
    freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval."""
        margin = self.error * stats.t.isf(LEVEL / 2, self.freedom)
        return self.value - margin, self.value + margin

    @property
    def p(self) -> float:
        """The two-sided p-value of no difference."""
        if self.error == 0:
            return float(self.value == 0)
        return float(2 * stats.t.sf(abs(self.value) / self.error, self.freedom))

    def detectable(self, comparisons: int) -> float:
        """The true gain that would be found four times in five, among so many comparisons."""
        tails = stats.t.isf([LEVEL / 2 / comparisons, 1 - POWER], self.freedom)
        return float(self.error * tails.sum())


def estimate_gain(terms: Sequence[Tensor]) -> Gain:
    """The gain that ``terms`` add up to.

    Args:
        terms: Each is ``(seeds, folds, draws)``, and counts as its mean over seeds of its sum over
            folds. Draw 0 is the sample itself. Terms of one shape are paired seed by seed.
    """
    paired: dict[torch.Size, Tensor] = {}
    for term in terms:
        paired[term.shape] = paired.get(term.shape, 0) + term
    total = torch.stack([term.sum(dim=1).mean(dim=0) for term in paired.values()]).sum(dim=0)
    usable = total[1:].isfinite()
    if usable.sum() < 2:
        return Gain(float(total[0]), math.nan, math.nan)
    patients = float(total[1:][usable].var())
    training = overlap = doubt = 0.0
    for term in paired.values():
        seeds, folds, _ = term.shape
        if seeds > 1:
            scatter = float(term[..., 0].var(dim=0).sum()) / seeds
            training += scatter
            doubt += scatter**2 / (folds * (seeds - 1))
            # The part of the bootstrap's variance that differs by seed is in the scatter too.
            resampled = term[..., 1:][..., usable]
            centred = resampled - resampled.mean(dim=2, keepdim=True)
            overlap += float(centred.var(dim=0).mean(dim=1).sum()) / seeds
    variance = max(max(patients - overlap, 0.0) + training, patients / 2)
    return Gain(float(total[0]), math.sqrt(variance), variance**2 / doubt if doubt else math.inf)


def paired_gains(methods: Mapping[str, Sequence[Run]], column: str = "risk") -> pd.DataFrame:
    """Each method's C-index and its gain over the first method, by cohort and for their mean.

    ``p`` has Holm's correction for the number of methods, within each cohort. A method that lacks
    a cohort has no mean.

    Args:
        methods: Each method's runs, one for each cohort and seed.
        column: The column of risks. A run that lacks it is scored on ``risk``.
    """
    grouped = by_cohort(methods)
    folds = {
        name: {cohort: _fold_scores(runs, column) for cohort, runs in own.items()}
        for name, own in grouped.items()
    }
    first = next(iter(methods))
    groups = {cohort: [cohort] for cohort in grouped[first]}
    if len(groups) > 1:
        groups[MEAN] = list(grouped[first])
    rows = []
    for label, cohorts in groups.items():
        terms, found = {}, {}
        for name in (name for name in methods if set(cohorts) <= set(grouped[name])):
            runs = [grouped[name][cohort] for cohort in cohorts]
            scores = [folds[name][cohort] for cohort in cohorts]
            terms[name] = [_shares(*pair) / len(cohorts) for pair in zip(scores, runs, strict=True)]
            found[name] = {"method": name, "cohort": label} | _describe(scores, runs)
        against = [-term for term in terms.pop(first)]
        gains = {name: estimate_gain([*own, *against]) for name, own in terms.items()}
        judged = _judge(gains)
        rows += [row | judged.get(name, {}) for name, row in found.items()]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    order = table["method"].map(list(methods).index)
    return table.iloc[order.argsort(kind="stable")].reset_index(drop=True)


def _fold_scores(runs: Sequence[Run], column: str) -> list[Tensor]:
    return [fold_draws(run.table, column if column in run.table else "risk") for run in runs]


def _shares(scores: Sequence[Tensor], runs: Sequence[Run]) -> Tensor:
    """``(seeds, folds, draws)``: what each fold adds to its seed's mean C-index."""
    if len({run.partition for run in runs}) > 1:  # No fold is repeated, so each run is one unit.
        return torch.stack([own.nanmean(dim=0, keepdim=True) for own in scores])
    stacked = torch.stack(list(scores))
    return stacked.nan_to_num(0.0) / stacked.isfinite().sum(dim=1, keepdim=True)


def _describe(
    scores: Sequence[Sequence[Tensor]], runs: Sequence[Sequence[Run]]
) -> dict[str, float]:
    """The mean C-index and costs, and for one cohort the SD between folds, averaged over seeds."""
    by_seed = [pd.DataFrame([seed[:, 0].numpy() for seed in own]) for own in scores]
    costs = pd.DataFrame([(run.parameters, run.seconds) for own in runs for run in own]).mean()
    return {
        "seeds": min(len(own) for own in runs),
        "c_index": sum(own.mean(axis=1).mean() for own in by_seed) / len(by_seed),
        "sd": by_seed[0].std(axis=1).mean() if len(by_seed) == 1 else math.nan,
        "parameters": costs[0],
        "seconds": costs[1],
    }


def _judge(gains: Mapping[str, Gain]) -> dict[str, dict[str, object]]:
    if not gains:
        return {}
    raw = pd.Series({name: gain.p for name, gain in gains.items()})
    holm = multipletests(raw.fillna(1).to_numpy(), method="holm")[1]
    corrected = pd.Series(holm, raw.index).mask(raw.isna())
    rows: dict[str, dict[str, object]] = {}
    for name, gain in gains.items():
        direction = HELPS if gain.value > 0 else HURTS
        low, high = gain.interval
        rows[name] = {
            "gain": gain.value,
            "low": low,
            "high": high,
            "p": corrected[name],
            "verdict": direction if corrected[name] < LEVEL else CANNOT_TELL,
            "detectable": gain.detectable(len(gains)),
            "uncorrected_p": gain.p,
        }
    return rows
