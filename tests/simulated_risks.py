"""Predictions of known quality, made without training."""

import numpy as np
import pandas as pd


def simulated(count, seed, cohort="sim", folds=3):
    """Outcomes with their ``true`` risk, a good ``risk`` and a ``worse`` one."""
    rng = np.random.default_rng(seed)
    true = rng.normal(size=count)
    death, end = rng.exponential(np.exp(-true)), rng.exponential(2, count)
    columns = {"time": np.minimum(death, end), "event": death < end, "cohort": cohort}
    columns |= {"true": true, "risk": true + 0.5 * rng.normal(size=count)}
    columns["worse"] = true + 1.5 * rng.normal(size=count)
    ids = [f"{cohort}{row:05}".upper() for row in range(count)]
    return pd.DataFrame(columns | {"fold": np.arange(count) % folds, "patient_id": ids}, ids)
