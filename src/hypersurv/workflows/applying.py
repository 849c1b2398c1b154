"""Using a trained model on another cohort."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hypersurv.batch import Patient, patient_number
from hypersurv.data.cohort import Cohort
from hypersurv.data.readers.gene_groups import read_gene_map
from hypersurv.errors import InputError, listing, warn
from hypersurv.files import refuse_existing, write_csv
from hypersurv.origin import UNKNOWN, time_factor
from hypersurv.studies.hardware import Hardware
from hypersurv.studies.models import Ensemble, find_checkpoints
from hypersurv.studies.predictions import predict_and_compare, predict_table
from hypersurv.studies.transfer import adapt
from hypersurv.workflows.folder import check_folder, read_record, run_folder
from hypersurv.workflows.results import check_columns, write_report, write_scores

log = logging.getLogger("hypersurv")


def predict(
    model: str | Path,
    cohort: str | Path,
    out: str | Path | None = None,
    *,
    as_cohort: str | None = None,
    gene_map: str | Path | None = None,
    rescale_genes: bool = False,
    where: Sequence[str] = (),
    hardware: Hardware | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """A row for each patient, from a checkpoint or from a ``cv`` folder's mean curve."""
    if out:
        refuse_existing(Path(out), overwrite)
    ensemble = Ensemble(find_checkpoints(model), hardware or Hardware())
    stored = Cohort(cohort).select(where=where)
    patients, genes = prepare(stored, ensemble, as_cohort, gene_map, rescale_genes)
    units = {stored.time_unit, ensemble.inputs.time_unit}
    if stored.has_outcomes and len(units) > 1 and UNKNOWN in units:
        warn("The outcomes are not copied to the predictions, since a time unit is unknown.")
        patients = [replace(patient, time=None, event=None) for patient in patients]
    table = predict_table(ensemble, patients, spread=True).table
    table["seen_in_training"] = _seen(stored, ensemble)
    if genes.get("rescaled"):
        table["genes_rescaled"] = True
    if blank := list(table["patient_id"][table["modalities"] == "none"]):
        warn(f"{len(blank)} patients have no modality that the model reads: {listing(blank)}.")
    if out:
        write_csv(Path(out), table)
    return table


def evaluate(
    model: str | Path,
    cohort: str | Path,
    out: str | Path,
    *,
    as_cohort: str | None = None,
    gene_map: str | Path | None = None,
    rescale_genes: bool = False,
    endpoint: str | None = None,
    max_time: float | None = None,
    where: Sequence[str] = (),
    masking: bool = False,
    adjust: Sequence[str] = (),
    by: Sequence[str] = (),
    hardware: Hardware | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score outside patients, and return what ``metrics.json`` holds.

    Baselines, risk thresholds and the horizon are those frozen at training. Patients whom the
    model was trained on are named and left out.
    """
    if read_record(Path(out)).get("command") in ("cv", "train"):
        raise InputError(f"{out} holds a trained model. Choose another --out.")
    check_folder(Path(out), {}, overwrite)
    ensemble = Ensemble(find_checkpoints(model), hardware or Hardware())
    stored = Cohort(cohort).select(endpoint, max_time, where)
    if not stored.has_outcomes:
        raise InputError(f"{cohort} has no outcomes to score. Use `hypersurv predict` for it.")
    time_factor(stored.time_unit, ensemble.inputs.time_unit)
    check_columns([stored], [*adjust, *by])
    seen = [name for name, flag in zip(stored.ids, _seen(stored, ensemble), strict=True) if flag]
    if len(seen) == len(stored):
        raise InputError(f"Every patient of {cohort} was seen in training, so none can be scored.")
    if seen:
        warn(f"Left out {len(seen)} patients who were seen in training: {listing(seen)}.")
    stored = stored.keep(~stored.table.index.isin(seen))
    patients, genes = prepare(stored, ensemble, as_cohort, gene_map, rescale_genes)
    predictions = predict_and_compare(ensemble, patients, 0, masking, spread=True)
    predictions.table["cohort"] = stored.name
    recipe: dict[str, Any] = {"command": "evaluate", "model": model, "cohorts": [stored.name]}
    recipe |= {"endpoint": endpoint, "max_time": max_time, "where": where}
    with run_folder(out, recipe, overwrite) as folder:
        folder.record["config"] = ensemble.config.model_dump(mode="json")
        folder.record["data"] = {stored.name: stored.summary()}
        more = {"genes": genes, "seen_in_training": seen}
        metrics = write_scores(folder, [predictions], ensemble, more)
        write_report(folder, [predictions], [stored], adjust or metrics["baseline_covariates"], by)
    return metrics


def prepare(
    cohort: Cohort,
    ensemble: Ensemble,
    as_cohort: str | None,
    gene_map: str | Path | None,
    rescale: bool,
) -> tuple[list[Patient], dict[str, Any]]:
    """A cohort's patients as the model needs them, with the genes' coverage logged."""
    names = read_gene_map(Path(gene_map)) if gene_map else None
    patients, genes = adapt(cohort, ensemble, as_cohort, names, rescale)
    if genes:
        log.info(
            "%(matched)d matched genes, of %(in_training)d in training. "
            "The model reads %(used)d, and %(matched_and_used)d of those are here.",
            genes,
        )
    return patients, genes


def _seen(cohort: Cohort, ensemble: Ensemble) -> Any:
    return np.isin([patient_number(name) for name in cohort.ids], list(ensemble.seen))
