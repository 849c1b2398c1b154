"""A study of simulated patients."""

from pathlib import Path
from typing import Any

from hypersurv.data.simulate import simulate_cohort
from hypersurv.workflows.cv import cv
from hypersurv.workflows.folder import check_folder, read_record

_COHORT: dict[str, Any] = {"patients": 500, "patches": 16, "patch_dim": 32, "missing": 0.05}
_COHORT |= {"interaction": 0.8, "signal_share": 0.5}
_STUDY: dict[str, Any] = {"folds": 3, "val_fraction": 0.2, "settings": ["epochs=10"]}


def demo(out: str | Path = "hypersurv-demo", *, overwrite: bool = False) -> dict[str, Any]:
    """Cross-validate on simulated patients, and return what ``metrics.json`` holds.

    Most of their risk is a product of one tissue's grade and a gene pathway, which the linear
    baselines cannot see.

    Args:
        out: The folder for the store and the results.
        overwrite: Whether to replace earlier results in it.
    """
    store = Path(out) / "simulated.zarr"
    record = read_record(Path(out))
    check_folder(Path(out), record, overwrite)
    simulate_cohort(store, overwrite=overwrite or bool(record), **_COHORT)
    return cv(store, out, overwrite=overwrite, **_STUDY)
