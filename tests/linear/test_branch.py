from dataclasses import replace

import numpy as np
import torch
from helpers import small

from hypersurv import HyperSurvNetwork, Patient


def echoed(count, seed):
    """A radiology score tells one part of the risk exactly; the genes tell both parts, noisily."""
    random = np.random.default_rng(seed)
    shared, own = random.normal(size=(2, count))
    time = random.exponential(np.exp(-1.5 * shared - 0.3 * own))
    genes = np.stack([shared, own], axis=1) + 0.5 * random.normal(size=(count, 2))
    rows = zip(time, torch.tensor(genes).float(), torch.tensor(shared).float(), strict=True)
    return [
        Patient(f"{seed}-{n}", time=t, event=True, genes=[g], extras={"radiology": r[None]})
        for n, (t, g, r) in enumerate(rows)
    ]


def test_a_patient_with_one_modality_is_scored_as_by_a_model_of_it_alone():
    train, new = echoed(300, 0), [replace(patient, extras={}) for patient in echoed(50, 1)]
    both = HyperSurvNetwork.from_patients(train, small())
    genes = HyperSurvNetwork.from_patients(train, small(modalities=["genes"]))
    expected = genes.scores(new).linear
    torch.testing.assert_close(both.scores(new).linear, expected, atol=1e-3, rtol=0)
    both.linear.alone.clear()
    assert both.scores(new).linear.std() < 0.7 * expected.std()
