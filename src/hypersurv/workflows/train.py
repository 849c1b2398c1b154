"""Training one model on every patient."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from hypersurv.core.config import ConfigSource
from hypersurv.studies.survival.crossvalidation import histories
from hypersurv.studies.survival.ensemble import Ensemble
from hypersurv.studies.survival.fitting import fit_model
from hypersurv.training.hardware import Hardware
from hypersurv.workflows.cv import Stores, make_plan
from hypersurv.workflows.folder import run_folder


def train(
    cohorts: Stores,
    out: str | Path,
    *,
    config: ConfigSource = None,
    settings: Sequence[str] = (),
    covariates: Sequence[str] = (),
    seed: int = 0,
    val_fraction: float = 0.0,
    endpoint: str | None = None,
    max_time: float | None = None,
    where: Sequence[str] = (),
    hardware: Hardware | None = None,
    overwrite: bool = False,
) -> Path:
    """Train one model on every patient, and return the path of ``model.ckpt``."""
    plan = make_plan(
        cohorts,
        config=config,
        settings=settings,
        covariates=covariates,
        endpoint=endpoint,
        max_time=max_time,
        where=where,
        seed=seed,
        val_fraction=val_fraction,
    )
    hardware = hardware or Hardware()
    with run_folder(out, plan.recipe, overwrite) as folder:
        folder.record["hardware"] = asdict(hardware)
        path = fit_model(plan.data(None, hardware.workers), plan.config, folder.path, hardware)
        folder.write("history.csv", histories({0: Ensemble([path]).frozen[0]}))
    return path
