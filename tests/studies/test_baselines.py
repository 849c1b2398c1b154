import numpy as np
import torch
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from hypersurv import HyperSurvConfig, Patient
from hypersurv.studies.survival.baselines import Baselines


def test_the_genes_baseline_is_ridge_cox_on_32_components_of_the_z_scores():
    random = np.random.default_rng(0)
    genes = random.uniform(size=(90, 50)).astype(np.float32)
    time, event = random.exponential(np.exp(3 * genes[:, 0])), random.random(90) < 0.7
    patients = [
        Patient(row, genes=[torch.from_numpy(own)], time=time[row], event=bool(event[row]))
        for row, own in enumerate(genes)
    ]
    risks = Baselines.fit(patients, HyperSurvConfig()).risks(patients)["genes"]

    left, spread, _ = np.linalg.svd((genes - genes.mean(axis=0)) / genes.std(axis=0))
    scores = left[:, :32] * spread[:32]
    scores /= np.sqrt(scores.var(axis=0, ddof=1).mean())
    reference = CoxPHSurvivalAnalysis(alpha=300).fit(scores, Surv.from_arrays(event, time))
    np.testing.assert_allclose(risks, reference.predict(scores), atol=1e-4)
