"""Fitting a new cohort to a trained model: its genes' names and scale, and its covariates."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from hypersurv.core.columns import normal
from hypersurv.core.errors import InputError, listing, suggestion, warn
from hypersurv.core.origin import UNKNOWN, GenePanel
from hypersurv.core.patient import Patient
from hypersurv.data.cohort import Cohort
from hypersurv.preprocessing.base import of_cohort
from hypersurv.preprocessing.covariates import Covariate, as_number
from hypersurv.preprocessing.genes import match_genes, rank_share
from hypersurv.studies.survival.ensemble import Ensemble

log = logging.getLogger("hypersurv")
_FEWEST_TO_RESCALE = 30
# On the training platform about 2% of values lie outside the knots, and ranks spread by 0.29.
_MOST_OUTSIDE, _LEAST_SPREAD = 0.35, 0.06
# Below this share of the model's genes, and this number, a match is taken for an accident.
_LEAST_COVERAGE, _FEWEST_GENES = 0.05, 50
# A number is unusual this many deviations out. Units of time and size differ by this ratio or more.
_UNUSUAL, _UNIT_RATIO = 4.0, 5.0
# Fewer patients than this say nothing of a spread, and only a far larger ratio counts for them.
_FEWEST_FOR_SPREAD, _SURE_RATIO = 10, 100.0


def adapt(
    cohort: Cohort,
    ensemble: Ensemble,
    as_cohort: str | None = None,
    gene_map: Mapping[str, str] | None = None,
    rescale: bool = False,
) -> tuple[list[Patient], dict[str, Any]]:
    """The cohort's patients, ready for the model, and a record of how their genes were matched."""
    inputs = ensemble.inputs
    if as_cohort and as_cohort not in inputs.cohorts:
        hint = suggestion(as_cohort, inputs.cohorts)
        raise InputError(f"The model has no cohort {as_cohort!r}. {hint}")
    name = as_cohort or cohort.name
    record: dict[str, Any] = {}
    index = inputs.cohort_of(Patient(0, cohort=name))
    if gene_map:
        cohort = _renamed(cohort, gene_map)
    if inputs.genes and cohort.has("genes").any():
        cohort, record = _align_genes(cohort, ensemble, index, rescale)
    for kind, theirs in (
        ("slides", cohort.origin.slide_encoder),
        ("reports", cohort.origin.text_encoder),
    ):
        used = getattr(inputs, kind) and cohort.has(kind).any()
        if used and UNKNOWN in (theirs, inputs.encoders[kind]):
            warn(f"The {kind}' encoder is not named on both sides, so it cannot be checked.")
    _check_covariates(cohort, ensemble)
    for covariate in inputs.covariates:
        _check_unit(cohort, covariate, index, refuse=True)
    for covariate in ensemble.baselines[0].inputs.auxiliary if ensemble.baselines else ():
        _check_unit(cohort, covariate, index, refuse=False)
    usable = inputs.modalities
    if absent := [kind for kind in usable if not cohort.has(kind).any()]:
        log.info("The model also reads %s, which %s lacks.", listing(absent), cohort.name)
    if not (inputs.covariates or any(cohort.has(kind).any() for kind in usable)):
        raise InputError(f"The model reads {listing(usable)}, and {cohort.path} has none of them.")
    return [replace(patient, cohort=name) for patient in cohort.patients], record


def _renamed(cohort: Cohort, gene_map: Mapping[str, str]) -> Cohort:
    """Identifiers that map to one symbol are averaged. Ensembl's version suffix is ignored."""
    if not cohort.panel.names:
        raise InputError(f"{cohort.path} has no genes for --gene-map to rename.")
    known = {old.partition(".")[0]: new for old, new in gene_map.items() if old.startswith("ENS")}
    names = [gene_map.get(n) or known.get(n.partition(".")[0], n) for n in cohort.panel.names]
    merged = pd.DataFrame(cohort.genes.T, names).groupby(level=0, sort=False).mean()
    return cohort.with_genes(merged.to_numpy().T, GenePanel(tuple(merged.index), {}))


def _align_genes(
    cohort: Cohort, ensemble: Ensemble, index: int, rescale: bool
) -> tuple[Cohort, dict[str, Any]]:
    used = ensemble.inputs.genes
    assert used is not None
    # The baselines also know the genes in no group.
    genes = next((b.inputs.genes for b in ensemble.baselines if b.inputs.genes), used)
    offered, knots = cohort.panel.names, of_cohort(genes.knots, index)
    source = match_genes(genes.names, offered).masked_fill(knots[:, 0].isnan(), -1)
    record = {
        "matched": int((match_genes(used.measured, offered) >= 0).sum()),
        "in_training": len(used.measured),
        "matched_and_used": int((match_genes(used.names, offered) >= 0).sum()),
        "used": len(used.names),
        "rescaled": rescale,
    }
    _check_coverage(record["matched_and_used"], used.names, cohort)
    values, knots = torch.from_numpy(cohort.genes)[:, source[source >= 0]], knots[source >= 0]
    measured = int(cohort.has("genes").sum())
    if not rescale:
        _check_scale(values, knots, measured, cohort)
        return cohort, record
    if measured < _FEWEST_TO_RESCALE:
        raise InputError(
            f"--rescale-genes standardises a cohort on itself, which needs {_FEWEST_TO_RESCALE} "
            f"patients with genes. {cohort.path} is too small: it has {measured}."
        )
    ranks = pd.DataFrame(values.numpy()).rank()
    shares = torch.tensor(((ranks - 0.5) / ranks.count()).to_numpy())
    mapped = knots.gather(1, (shares.nan_to_num(0).T * knots.shape[1]).long()).T
    names = tuple(name for name, place in zip(genes.names, source, strict=True) if place >= 0)
    mapped = mapped.masked_fill(values.isnan(), torch.nan)
    return cohort.with_genes(mapped.numpy(), GenePanel(names, {})), record


def _check_coverage(matched: int, names: Sequence[str], cohort: Cohort) -> None:
    counted = f"Only {matched} of the model's {len(names)} genes are in {cohort.path}"
    if matched < min(_LEAST_COVERAGE * len(names), _FEWEST_GENES):
        opening = counted if matched else f"No gene of {cohort.path} is one of the model's"
        raise InputError(
            f"{opening}. It has {listing(cohort.panel.names, 3)}; the model has "
            f"{listing(names, 3)}. Give a table of new names with --gene-map, or build it without "
            "its genes."
        )
    if matched < len(names) / 2:
        warn(f"{counted}, so they say less than in training. --gene-map can rename others.")


def _check_scale(values: Tensor, knots: Tensor, patients: int, cohort: Cohort) -> None:
    """Judge by the genes that were continuous in training: mutations are mostly zero anywhere."""
    continuous = (knots.diff(dim=1) > 0).float().mean(dim=1) > 0.5
    values, knots = values[:, continuous], knots[continuous]
    known = ~values.isnan()
    if known.sum() < 3:
        return
    outside = float(((values < knots[:, 0]) | (values > knots[:, -1])).sum() / known.sum())
    shares = rank_share(knots, values)
    spread = (shares - shares.nanmean(dim=0)).square().nanmean().sqrt()
    shift = (shares.nanmean() - 0.5).abs()
    too_many = outside > _MOST_OUTSIDE if known.sum() >= 20 else outside == 1
    if too_many or (patients >= _FEWEST_FOR_SPREAD and (spread < _LEAST_SPREAD or shift > 0.3)):
        levels = values.new_tensor([0.05, 0.95])
        theirs, ours = (x.flatten()[: 2**22].nanquantile(levels).tolist() for x in (values, knots))
        raise InputError(
            f"The genes of {cohort.path} are on another scale than the training patients': most "
            f"lie between {theirs[0]:.3g} and {theirs[1]:.3g}, against {ours[0]:.3g} and "
            f"{ours[1]:.3g}. Pass --rescale-genes to standardise this cohort on itself."
        )


def _check_covariates(cohort: Cohort, ensemble: Ensemble) -> None:
    for covariate in ensemble.inputs.covariates:
        name = covariate.name
        if normal(name) not in map(normal, cohort.table.columns):
            raise InputError(
                f"The model needs the covariate {name!r}, which {cohort.path} lacks. Add the "
                "column to the clinical table; its cells may be empty."
            )
        cells = {covariate.cell(patient, 0) for patient in cohort.patients}
        if strange := sorted(cell for cell in cells if not covariate.reads(cell)):
            warn(f"{name!r} holds {listing(strange)}, unlike in training. They count as missing.")


def _check_unit(cohort: Cohort, covariate: Covariate, index: int, refuse: bool) -> None:
    """Name numbers that lie far from training's. Where most do, it is another unit."""
    mean, scale = (
        float(of_cohort(x, index)[0]) for x in (covariate.scaler.mean, covariate.scaler.scale)
    )
    numbers = [as_number(covariate.cell(patient, index)) for patient in cohort.patients]
    values = pd.Series(numbers, cohort.ids, dtype=float).dropna()
    unusual = values[(values - mean).abs() * scale > _UNUSUAL]
    if _shrunk(values, mean, scale):
        unusual = values
    if covariate.levels or unusual.empty:
        return
    typical = float(unusual.median())
    problem = f"{covariate.name!r} is about {typical:.4g} for {listing(unusual.index, 4)}, but was "
    problem += f"{mean:.4g} ± {1 / scale:.3g} in training"
    # One patient can have an extreme value of what varies widely, such as a tumour marker.
    steady = abs(mean) * scale > 1 and not 1 / _UNIT_RATIO < typical / mean < _UNIT_RATIO
    enough = len(values) >= _FEWEST_FOR_SPREAD
    if refuse and len(unusual) > len(values) / 2 and (steady or enough):
        raise InputError(f"In {cohort.path}, {problem}. Give it in the training patients' unit.")
    warn(f"In {cohort.path}, {problem}. Check its unit.")


def _shrunk(values: pd.Series, mean: float, scale: float) -> bool:
    """Whether numbers are in a larger unit. Near zero they may be only a few deviations out."""
    if values.empty or abs(mean) * scale <= 1 or not values.median():
        return False
    ratio = abs(mean / values.median())
    if len(values) < _FEWEST_FOR_SPREAD:
        return bool(ratio > _SURE_RATIO)
    return bool(ratio > _UNIT_RATIO and values.std() * scale < 1 / _UNIT_RATIO)
