"""Comparing methods on the same patients and folds, over seeds and cohorts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hypersurv.core.errors import InputError, listing
from hypersurv.studies.bootstrap import draws, interval

MEAN = "mean"
"""What stands for the cohort in a row that averages the cohorts."""


@dataclass
class Run:
    """One method's predictions for one cohort and seed, indexed and sorted by patient."""

    source: str
    table: pd.DataFrame
    seed: int | None = None
    parameters: float = math.nan
    seconds: float = math.nan
    covariates: Sequence[str] = ()
    """The columns that its clinical baseline reads."""

    @property
    def cohort(self) -> str:
        """The cohort's name."""
        return str(self.table["cohort"].iloc[0])

    @property
    def partition(self) -> bytes:
        """The folds, whatever their labels."""
        return bytes(pd.factorize(self.table["fold"])[0].tobytes())


def by_cohort(methods: Mapping[str, Sequence[Run]]) -> dict[str, dict[str, list[Run]]]:
    """Each method's runs by cohort, checked against the first method's and ordered as they pair."""
    first = next(iter(methods.values()))
    grouped: dict[str, dict[str, list[Run]]] = {name: {} for name in methods}
    for cohort in dict.fromkeys(run.cohort for run in first):
        for name, runs in methods.items():
            own = [run for run in runs if run.cohort == cohort]
            if own:
                _check_match(own, [run for run in first if run.cohort == cohort])
                grouped[name][cohort] = sorted(own, key=lambda run: (run.partition, run.seed or 0))
    return grouped


def compare_methods(methods: Mapping[str, Sequence[Run]], column: str = "risk") -> pd.DataFrame:
    """Each method's C-index by cohort, and its paired difference from the first method's.

    The intervals are percentiles over resampled patients, with the runs taken as they are.
    """
    cohorts = list(dict.fromkeys(run.cohort for run in next(iter(methods.values()))))
    for name, runs in methods.items():
        if {run.cohort for run in runs} != set(cohorts):
            theirs = listing(dict.fromkeys(run.cohort for run in runs))
            raise InputError(f"{name} covers {theirs}, but the first method {listing(cohorts)}.")
    found: dict[str, dict[str, tuple[Tensor, Sequence[Run]]]] = {name: {} for name in methods}
    for name, grouped in by_cohort(methods).items():
        for cohort, own in grouped.items():
            drawn = [draws(run.table, column if column in run.table else "risk") for run in own]
            found[name][cohort] = torch.stack(drawn).mean(dim=0), own
        if len(cohorts) > 1:
            means = torch.stack([values for values, _ in found[name].values()])
            found[name][MEAN] = means.mean(dim=0), methods[name]
    reference, rows = next(iter(found.values())), []
    for name, scored in found.items():
        for cohort, (values, used) in scored.items():
            gap = values - reference[cohort][0]
            costs = np.mean([(run.parameters, run.seconds) for run in used], axis=0)
            figures = float(values[0]), *interval(values), float(gap[0]), *interval(gap)
            rows.append((name, cohort, len(used), *figures, *costs))
    names = ["method", "cohort", "runs", "c_index", "low", "high", "difference"]
    names += ["difference_low", "difference_high", "parameters", "seconds"]
    return pd.DataFrame(rows, columns=names)


def _check_match(runs: Sequence[Run], reference: Sequence[Run]) -> None:
    model = reference[0]
    for run in runs:
        pair = f"{run.source} and {model.source}"
        odd = set(run.table.index) ^ set(model.table.index)
        if odd:
            raise InputError(f"{pair} have different patients: {listing(sorted(odd))}.")
        ours, theirs = (own.table[["time", "event"]].astype(float) for own in (run, model))
        same = np.isclose(ours, theirs, rtol=1e-4, atol=1e-6).all(axis=1)
        if not same.all():
            raise InputError(f"{pair} have different outcomes for {listing(ours.index[~same])}.")
    if {run.partition for run in runs} != {run.partition for run in reference}:
        raise InputError(
            f"{listing(run.source for run in runs)} and {listing(r.source for r in reference)} "
            "have different folds, so they cannot be paired. Run them with the same --folds."
        )
