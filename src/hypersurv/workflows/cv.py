"""Cross-validation."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from hypersurv.core.config import ConfigSource, resolve_config
from hypersurv.data.datamodule import open_cohorts
from hypersurv.studies.survival.crossvalidation import Plan, histories, training_summary
from hypersurv.studies.survival.ensemble import Ensemble
from hypersurv.studies.survival.fitting import fit_model
from hypersurv.studies.survival.predictions import Predictions, predict_and_compare
from hypersurv.training.hardware import Hardware
from hypersurv.workflows.folder import RunFolder, run_folder
from hypersurv.workflows.results import check_columns, write_report, write_scores

log = logging.getLogger("hypersurv")
Stores = str | Path | Sequence[str | Path]


def make_plan(
    cohorts: Any,
    *,
    config: ConfigSource = None,
    settings: Sequence[str] = (),
    covariates: Sequence[str] = (),
    endpoint: str | None = None,
    max_time: float | None = None,
    where: Sequence[str] = (),
    **options: Any,
) -> Plan:
    """Resolve the config, open the stores and check that training can start."""
    resolved = resolve_config(config, settings)
    if covariates:
        resolved.covariates = covariates  # type: ignore[assignment]
    chosen = {"endpoint": endpoint, "max_time": max_time, "where": where}
    return Plan(open_cohorts(cohorts, endpoint, max_time, where), resolved, chosen, **options)


def cv(
    cohorts: Stores,
    out: str | Path,
    *,
    config: ConfigSource = None,
    settings: Sequence[str] = (),
    covariates: Sequence[str] = (),
    folds: int | str | Path | None = None,
    disjoint: str | None = None,
    seed: int = 0,
    val_fraction: float = 0.1,
    endpoint: str | None = None,
    max_time: float | None = None,
    where: Sequence[str] = (),
    masking: bool = False,
    adjust: Sequence[str] = (),
    by: Sequence[str] = (),
    hardware: Hardware | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Cross-validate beside the baselines, and return what ``metrics.json`` holds.

    Several cohorts train together and are scored one by one. An unfinished run resumes.
    """
    plan = make_plan(
        cohorts,
        config=config,
        settings=settings,
        covariates=covariates,
        endpoint=endpoint,
        max_time=max_time,
        where=where,
        folds=5 if folds is None else folds,
        disjoint=disjoint,
        seed=seed,
        val_fraction=val_fraction,
    )
    check_columns(plan.cohorts, [*adjust, *by])
    with run_folder(out, plan.recipe, overwrite) as folder:
        metrics, predictions = run_folds(folder, plan, hardware or Hardware(), True, masking)
        adjust = adjust or metrics["baseline_covariates"]
        write_report(folder, predictions, plan.cohorts, adjust, by)
    return metrics


def run_folds(
    folder: RunFolder, plan: Plan, hardware: Hardware, baselines: bool, masking: bool = False
) -> tuple[dict[str, Any], list[Predictions]]:
    """Train and score every fold of a plan. Returns the metrics and each fold's predictions."""
    folder.record["hardware"] = asdict(hardware)
    folder.record["data"] = {cohort.name: cohort.summary() for cohort in plan.cohorts}
    predictions, frozen = [], {}
    for fold, data in plan.splits(hardware.workers):
        parts = {"train": data.train_patients, "val": data.val_patients, "test": data.test_patients}
        columns = {
            name: pd.Series([p.id for p in own], dtype=object) for name, own in parts.items()
        }
        folder.write(f"splits/splits_{fold}.csv", pd.DataFrame(columns))
        path = fit_model(data, plan.config, folder.path / f"fold_{fold}", hardware, baselines)
        model = Ensemble([path], hardware)
        predictions.append(predict_and_compare(model, data.test_patients, fold, masking))
        frozen[fold] = model.frozen[0].model_copy(update={"baselines": None})
        log.info("Fold %s: trained in %.0f s.", fold, frozen[fold].seconds)
    folder.write("history.csv", history := histories(frozen))
    summary = training_summary(history) | {
        "parameters": sum(weights.numel() for weights in model.networks[0].parameters()),
        "seconds": sum(own.seconds for own in frozen.values()),
    }
    return write_scores(folder, predictions, model, summary), predictions
