"""BSS of each observer against each reference, with intervals and what the hospital explains."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from hypersurv.core.columns import is_missing
from hypersurv.core.errors import InputError, warn
from hypersurv.data.readers.tables import find_column
from hypersurv.functional.bss import chance_scores, query_scores
from hypersurv.functional.neighbours import distances, nearest
from hypersurv.studies.bss.spaces import Sample

HOSPITAL_CODE = "hospital code alone"
Rows = list[dict[str, Any]]


def usual_k(ks: Iterable[int]) -> int:
    """The k that summaries show: the one nearest to five."""
    return int(min(ks, key=lambda k: abs(k - 5)))


def codes(sample: Sample, column: str) -> Tensor:
    """A column's values as whole numbers, and -1 where one is missing."""
    cells = sample.table[find_column(list(sample.table), column, sample.name)]
    return torch.from_numpy(pd.factorize(cells.mask(cells.map(is_missing)), sort=True)[0])


def mean_interval(values: Tensor, name: str = "bss") -> dict[str, float]:
    """The mean over patients, with Student's 95% interval."""
    mean = float(values.mean())
    margin = stats.t.ppf(0.975, len(values) - 1) * float(values.std()) / len(values) ** 0.5
    return {name: mean, "low": mean - margin, "high": mean + margin}


def score(sample: Sample, ks: Sequence[int], hospital: str | None = None) -> dict[str, Rows]:
    """The rows of the tables ``scores``, ``patients`` and ``differences``."""
    if max(ks) >= len(sample.ids):
        raise InputError(
            f"k = {max(ks)} needs more than {max(ks)} patients, and {sample.name} has "
            f"{len(sample.ids)} with every embedding. Choose a smaller --k."
        )
    observers, groups = dict(sample.observers), None
    if hospital:
        groups = _hospitals(sample, hospital)
        observers[HOSPITAL_CODE] = _hospital_code(groups)
    seen = {name: nearest(values, max(ks)) for name, values in observers.items()}
    tables: dict[str, Rows] = {"scores": [], "patients": [], "differences": []}
    for reference, values in sample.references.items():
        true = nearest(values, max(ks))
        each = {name: query_scores(own, true, values, ks) for name, own in seen.items()}
        elsewhere = {} if groups is None else _other_hospitals(observers, values, ks, groups)
        for name, scores in each.items():
            extra = {"chance": chance_scores(seen[name], true, values, ks)}
            if groups is not None:
                extra["chance_within_hospital"] = chance_scores(
                    seen[name], true, values, ks, groups
                )
                extra["other_hospitals"] = elsewhere[name]
            for row, k in enumerate(ks):
                key = {"cohort": sample.name, "observer": name, "reference": reference, "k": k}
                levels = {column: float(own[row]) for column, own in extra.items()}
                tables["scores"].append(key | mean_interval(scores[row]) | levels)
                tables["patients"] += [
                    key | {"patient_id": patient, "bss": value}
                    for patient, value in zip(sample.ids, scores[row].tolist(), strict=True)
                ]
        for (first, second), (row, k) in itertools.product(
            itertools.combinations(sample.observers, 2), enumerate(ks)
        ):
            key = {"cohort": sample.name, "observer": first, "minus": second}
            gap = mean_interval(each[first][row] - each[second][row], "difference")
            tables["differences"].append(key | {"reference": reference, "k": k} | gap)
    return tables


def score_draws(
    draws: Sequence[Tensor], references: Mapping[str, Tensor], ks: Sequence[int]
) -> Rows:
    """BSS averaged over several draws of one observer, for each reference and k."""
    seen, rows = [nearest(values, max(ks)) for values in draws], []
    for reference, values in references.items():
        true = nearest(values, max(ks))
        scores = torch.stack([query_scores(own, true, values, ks) for own in seen]).mean(dim=0)
        chance = chance_scores(seen[0], true, values, ks).tolist()
        rows += [
            {"reference": reference, "k": k, **mean_interval(own), "chance": level}
            for k, own, level in zip(ks, scores, chance, strict=True)
        ]
    return rows


def neighbours(sample: Sample, patient: str, k: int) -> Rows:
    """A patient and their nearest cases in each embedding, with the reports."""
    query, rows = sample.ids.index(patient), []
    for name, values in (sample.observers | sample.references).items():
        found = torch.cat([torch.tensor([query]), nearest(values, k)[query]])
        lengths = distances(values, found[:1], found).tolist()
        rows += [
            {
                "space": name,
                "rank": rank,
                "patient_id": sample.ids[row],
                "distance": length,
                "report": (sample.patients[row].text or "") if sample.patients else "",
            }
            for rank, (row, length) in enumerate(zip(found.tolist(), lengths, strict=True))
        ]
    return rows


def _hospitals(sample: Sample, column: str) -> Tensor:
    groups = codes(sample, column)
    if unknown := int((groups < 0).sum()):
        warn(f"{sample.name}: {unknown} patients have no {column}; each is a hospital apart.")
        groups[groups < 0] = groups.max() + 1 + torch.arange(unknown)
    return groups


def _hospital_code(groups: Tensor) -> Tensor:
    """One-hot hospitals. The jitter breaks ties at random, where row order could carry signal."""
    code = torch.nn.functional.one_hot(groups).double()
    jitter = torch.randn(len(code), 8, generator=torch.Generator().manual_seed(0))
    return torch.cat([code, 0.01 * jitter], dim=1)


def _other_hospitals(
    observers: Mapping[str, Tensor], reference: Tensor, ks: Sequence[int], groups: Tensor
) -> dict[str, Tensor]:
    """Mean BSS among other hospitals' patients; NaN for a k that some patient cannot fill."""
    usable = [k for k in ks if k <= len(groups) - int(groups.bincount().max())]
    scores = {name: torch.full((len(ks),), np.nan) for name in observers}
    if usable:
        true = nearest(reference, max(usable), groups)
        for name, values in observers.items():
            own = query_scores(nearest(values, max(usable), groups), true, reference, usable)
            scores[name][[ks.index(k) for k in usable]] = own.mean(dim=1).float()
    return scores
