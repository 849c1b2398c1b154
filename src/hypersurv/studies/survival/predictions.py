"""An ensemble's predictions for some patients, as a table."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hypersurv.core.origin import DAYS
from hypersurv.core.patient import Patient
from hypersurv.functional.curves import curve_at
from hypersurv.studies.survival.ensemble import Ensemble

BASELINE, BRANCH, MASKED = "baseline_", "branch_", "using_"
"""Prefixes of the columns that hold other risks for the same patients."""
_YEARS = (1, 3, 5)


@dataclass
class Predictions:
    """A row of ``table`` and of ``curves`` per patient. Times are in the model's unit."""

    table: pd.DataFrame
    curves: Tensor
    edges: Tensor
    horizon: float


def predict_table(ensemble: Ensemble, patients: Sequence[Patient], spread: bool) -> Predictions:
    """Each patient's risk, risk group, modalities used, and survival at 1, 3 and 5 years."""
    return _tabulate(ensemble, patients, ensemble.blend(ensemble.scores(patients, (), spread)[0]))


def _tabulate(ensemble: Ensemble, patients: Sequence[Patient], curves: Tensor) -> Predictions:
    inputs = ensemble.inputs
    table = pd.DataFrame({"patient_id": [str(patient.id) for patient in patients]})
    if all(patient.time is not None for patient in patients):
        time, event, _ = inputs.outcomes(patients)
        table["time"], table["event"] = time.numpy(), event.int().numpy()
    table["risk"] = ensemble.risk(curves)
    if (thresholds := ensemble.thresholds(patients)) is not None:
        table["risk_group"] = np.where(table["risk"] > thresholds, "high", "low")
    table["cohort"] = [patient.cohort for patient in patients]
    table["modalities"] = ["+".join(inputs.encode(p).modalities) or "none" for p in patients]
    for years in _YEARS if inputs.time_unit in DAYS else ():
        time = torch.tensor([years * DAYS["years"] / DAYS[inputs.time_unit]], dtype=torch.float64)
        chance = curve_at(curves, ensemble.edges, time)[:, 0].numpy()
        table[f"survival_{years}y"] = chance if time <= ensemble.edges[-1] else np.nan
    return Predictions(table, curves, ensemble.edges, ensemble.horizon)


def predict_and_compare(
    ensemble: Ensemble, patients: Sequence[Patient], fold: int, masking: bool, spread: bool = False
) -> Predictions:
    """Held-out patients' predictions, with every risk that theirs is compared with."""
    known = ensemble.inputs.modalities if masking else []
    sizes = range(1, len(known) + 1)
    subsets = [subset for size in sizes for subset in itertools.combinations(known, size)]
    scores, *masked = ensemble.scores(patients, subsets, spread)
    predictions = _tabulate(ensemble, patients, ensemble.blend(scores))
    predictions.table.insert(1, "fold", fold)
    members = [baselines.risks(patients) for baselines in ensemble.baselines]
    columns = {
        BASELINE + name: np.mean([risks[name] for risks in members if name in risks], axis=0)
        for name in (members[0] if members else ())
    }
    if ensemble.networks[0].linear.joint:
        for name, share in (("network", 1.0), ("linear", 0.0)):
            columns[BRANCH + name] = ensemble.risk(ensemble.blend(scores, share))
    for subset, own in zip(subsets, masked, strict=True):
        columns[MASKED + "+".join(subset)] = ensemble.risk(ensemble.blend(own))
    predictions.table = predictions.table.join(pd.DataFrame(columns, index=range(len(patients))))
    return predictions
