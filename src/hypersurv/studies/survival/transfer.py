"""Fitting a new cohort to a trained model: its genes' names and scale, and its covariates."""

from collections.abc import Mapping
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
from hypersurv.preprocessing.covariates import cell_of
from hypersurv.preprocessing.genes import match_genes, rank_share
from hypersurv.studies.survival.ensemble import Ensemble

_FEWEST_TO_RESCALE = 30
# On the training platform about 2% of values lie outside the knots, and ranks spread by 0.29.
_MOST_OUTSIDE, _LEAST_SPREAD = 0.35, 0.06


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
    usable = inputs.modalities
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
    if not record["matched_and_used"]:
        raise InputError(
            f"No gene of {cohort.path} is one of the model's. It has {listing(offered, 3)}; the "
            f"model has {listing(used.names, 3)}. Give a table of new names with --gene-map."
        )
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


def _check_scale(values: Tensor, knots: Tensor, patients: int, cohort: Cohort) -> None:
    """Judge by the genes that were continuous in training: mutations are mostly zero anywhere."""
    continuous = (knots.diff(dim=1) > 0).float().mean(dim=1) > 0.5
    values, knots = values[:, continuous], knots[continuous]
    known = ~values.isnan()
    if known.sum() < 20:
        return
    outside = float(((values < knots[:, 0]) | (values > knots[:, -1])).sum() / known.sum())
    shares = rank_share(knots, values)
    spread = (shares - shares.nanmean(dim=0)).square().nanmean().sqrt()
    shift = (shares.nanmean() - 0.5).abs()
    if outside > _MOST_OUTSIDE or (patients >= 10 and (spread < _LEAST_SPREAD or shift > 0.3)):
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
        cells = {cell_of(patient.covariates, name) for patient in cohort.patients}
        if strange := sorted(cell for cell in cells if not covariate.reads(cell)):
            warn(f"{name!r} holds {listing(strange)}, unlike in training. They count as missing.")
