"""Survival from embeddings, by random survival forests, with BSS on the same held-out folds."""

import itertools

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv

from hypersurv.core.errors import warn
from hypersurv.core.progress import track
from hypersurv.functional.bss import boltzmann_semantic_score
from hypersurv.functional.concordance import concordance_index
from hypersurv.studies.bss.agreement import Rows
from hypersurv.studies.bss.spaces import Sample

FOLDS = 5


def forest_folds(sample: Sample, k: int, seeds: int, trees: int) -> Rows:
    """For each embedding, seed and fold: the C-index, and the fold's BSS under each reference.

    Args:
        sample: The patients. Those without an outcome are left out.
        k: BSS's number of neighbours.
        seeds: The number of splits into folds.
        trees: Trees in a forest.
    """
    known = np.flatnonzero([p.time is not None and np.isfinite(p.time) for p in sample.patients])
    time = np.array([sample.patients[row].time for row in known], float)
    event = np.array([sample.patients[row].event for row in known], bool)
    if event.sum() < FOLDS or len(known) // FOLDS <= k:
        if len(known):
            warn(f"{sample.name} has too few patients or events for survival forests.")
        return []
    rows: Rows = []
    work = list(itertools.product((sample.observers | sample.references).items(), range(seeds)))
    for (name, values), seed in track(work, f"Forests, {sample.name}"):
        splits = StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(time, event)
        for fold, (train, test) in enumerate(splits):
            forest = RandomSurvivalForest(
                trees, min_samples_split=10, min_samples_leaf=15, low_memory=True, random_state=seed
            )
            forest.fit(values[known[train]].numpy(), Surv.from_arrays(event[train], time[train]))
            held_out = values[known[test]]
            columns = forest.predict(held_out.numpy()), time[test], event[test]
            c_index = float(concordance_index(*map(torch.as_tensor, columns)))
            key = {"cohort": sample.name, "space": name, "seed": seed, "fold": fold}
            for reference, embeddings in sample.references.items():
                bss = float(boltzmann_semantic_score(held_out, embeddings[known[test]], k))
                rows.append(key | {"c_index": c_index, "reference": reference, "bss": bss})
    return rows
