"""A study of simulated patients."""

from pathlib import Path
from typing import Any

from hypersurv.data.simulate import simulate_cohort
from hypersurv.workflows.cv import cv
from hypersurv.workflows.folder import check_folder, read_record

_DEMO_PATIENTS = 300


def demo(out: str | Path = "hypersurv-demo", *, overwrite: bool = False) -> dict[str, Any]:
    """Simulate a cohort into ``out``, and cross-validate on it."""
    store = Path(out) / "simulated.zarr"
    record = read_record(Path(out))
    check_folder(Path(out), record, overwrite)
    simulate_cohort(store, _DEMO_PATIENTS, overwrite=overwrite or bool(record))
    return cv(store, out, val_fraction=0.2, overwrite=overwrite)
