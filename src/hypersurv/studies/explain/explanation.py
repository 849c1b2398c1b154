"""Why one patient got their prediction: what each input adds, attention, and the cones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypersurv.core.columns import normal
from hypersurv.core.features import ModelOutput
from hypersurv.core.origin import GenePanel, GeneValues, Geometry
from hypersurv.core.patient import Patient, keep_modalities
from hypersurv.core.tokens import Modality
from hypersurv.data.cohort import Cohort
from hypersurv.functional.cones import Polar, bounded, exterior_angle, half_aperture, lift
from hypersurv.functional.curves import curve_at
from hypersurv.network.network import HyperSurvNetwork
from hypersurv.network.packs import as_output
from hypersurv.network.parts import split_bag
from hypersurv.nn.cones import apexes
from hypersurv.studies.survival.ensemble import Ensemble

_COMPARED_WITH = 500


@dataclass
class Cone:
    """One of the most attended report tokens: its clauses, and the patches inside its cone."""

    clauses: list[int]
    half_aperture: float
    inside: list[int] = field(default_factory=list)


@dataclass
class Attention:
    """Pooling weights that sum to 1 over a patient's patches, and over their clauses.

    Attributes:
        disc: The top tokens in the Poincaré disc, at their true radii: ``kind``, ``x`` and ``y``.
    """

    patches: NDArray[np.float32]
    clauses: NDArray[np.float32]
    cones: list[Cone] = field(default_factory=list)
    disc: pd.DataFrame | None = None


@dataclass
class SlideView:
    """One slide's attention, in even shares of the patient's bag, and where its patches are."""

    name: str
    attention: NDArray[np.floating]
    coords: NDArray[np.floating]
    geometry: Geometry | None
    thumbnail: NDArray[np.uint8] | None


@dataclass
class Paths:
    """By which path a patient's log hazard ratio came. Attention explains the network's alone.

    Attributes:
        network_share: The network's weight in the prediction.
        network: What the network adds, after that weight.
        linear: What the linear branch adds.
        slides_by_network: What the network loses without the slides: the heatmap's path.
        slides_by_linear: What the linear branch loses without them.
    """

    network_share: float
    network: float
    linear: float
    slides_by_network: float
    slides_by_linear: float


@dataclass
class Explanation:
    """All that a patient's page shows.

    Attributes:
        cohort: Other patients' curves at ``edges``.
        negated: For each of the report's clauses, whether the model reads it as a denial.
    """

    patient: Patient
    edges: Tensor
    unit: str
    curve: Tensor
    cohort: Tensor
    percentile: float
    contributions: pd.DataFrame
    attention: Attention
    slides: list[SlideView]
    paths: Paths
    negated: list[bool]


def explain_patient(
    ensemble: Ensemble, cohort: Cohort, patients: Sequence[Patient], row: int
) -> Explanation:
    """Explain one of a cohort's ``patients``, against an even sample of them."""
    patient = patients[row]
    curves = ensemble.curves([patient, *patients[:: len(patients) // _COMPARED_WITH + 1]])
    risk = ensemble.risk(curves)
    members = [attention(network, patient) for network in ensemble.networks]
    found = replace(
        members[0],
        patches=np.mean([member.patches for member in members], axis=0),
        clauses=np.mean([member.clauses for member in members], axis=0),
    )
    coords = np.zeros((0, 2)) if patient.coords is None else patient.coords[:].numpy()
    slides, start = [], 0
    for slide in cohort.slides(row) if found.patches.any() else ():
        own = slice(start, start + slide["patches"])
        start = own.stop
        geometry = Geometry(**slide["geometry"]) if slide["geometry"] else None
        weights = found.patches[own] * len(found.patches)
        slides.append(
            SlideView(slide["name"], weights, coords[own], geometry, cohort.thumbnail(slide))
        )
    return Explanation(
        patient=patient,
        edges=ensemble.edges,
        unit=ensemble.inputs.time_unit,
        curve=curves[0],
        cohort=curves[1:],
        percentile=float((risk[1:] < risk[0] - 1e-9).mean()),
        contributions=contributions(ensemble, patient),
        attention=found,
        slides=slides,
        paths=paths(ensemble, patient),
        negated=_negated(ensemble, patient),
    )


def _negated(ensemble: Ensemble, patient: Patient) -> list[bool]:
    report = ensemble.inputs.encode(patient).report
    return report.negated.tolist() if report else []


def paths(ensemble: Ensemble, patient: Patient) -> Paths:
    """Split a patient's log hazard ratio between the network and the linear branch."""
    others = [name for name in ensemble.inputs.modalities if name != "slides"]
    rows = []
    for network, whole, hidden in zip(
        ensemble.networks, *ensemble.scores([patient], [others]), strict=True
    ):
        share = network.network_share
        own, linear = share * float(whole.single()), (1 - share) * float(whole.linear)
        pooled = own - share * float(hidden.single())
        rows.append((share, own, linear, pooled, linear - (1 - share) * float(hidden.linear)))
    return Paths(*np.mean(rows, axis=0).tolist())


def contributions(ensemble: Ensemble, patient: Patient) -> pd.DataFrame:
    """How much the log cumulative hazard at the horizon falls when each input is hidden."""
    inputs, variants = ensemble.inputs, {}
    encoded = inputs.encode(patient)
    for name in encoded.modalities:
        variants["modality", name] = keep_modalities(patient, set(encoded.modalities) - {name})
    if inputs.genes and encoded.genes:
        values, panel = inputs.genes.align(patient), GenePanel(inputs.genes.names, {})
        for name, columns in inputs.genes.groups.items():
            hidden = GeneValues(values.index_fill(0, columns, torch.nan), panel)
            variants["gene group", name] = replace(patient, genes=hidden)
    for name in (covariate.name for covariate in inputs.covariates):
        rest = {key: x for key, x in patient.covariates.items() if normal(key) != normal(name)}
        variants["covariate", name] = replace(patient, covariates=rest)
    curves = ensemble.curves([patient, *variants.values()])
    at = torch.tensor([ensemble.horizon], dtype=torch.float64)
    hazard = (-curve_at(curves, ensemble.edges, at)[:, 0].log()).log()
    table = pd.DataFrame(list(variants), columns=["kind", "name"])
    table["contribution"] = (hazard[0] - hazard[1:]).numpy()
    return table.sort_values("contribution", key=abs, ascending=False, ignore_index=True)


@torch.no_grad()
def attention(network: HyperSurvNetwork, patient: Patient) -> Attention:
    """The weights with which the network pools every patch and clause, and its cones."""
    encoded, config = network.inputs.encode(patient), network.config
    token_of = encoded.report.token_of_clause if encoded.report else torch.zeros(0).long()
    patches, words = torch.zeros(encoded.patches), torch.zeros(len(token_of.unique()))
    parts = _part_outputs(network, patient, encoded.patches) if encoded.modalities else []
    for places, output in parts:
        weights = output.attention if output.attention is not None else {}
        weights = {"slides": weights} if isinstance(weights, Tensor) else weights
        if "slides" in weights and len(places):
            patches[places] = weights["slides"][0].float().cpu() / len(parts)
        if "reports" in weights and len(words):
            words += weights["reports"][0].float().cpu() / len(parts)
    found = Attention(patches.numpy(), (words / token_of.bincount())[token_of].numpy())
    top = words.topk(min(config.k_t, len(words))).indices
    for places, output in parts if patches.any() and words.any() else ():
        tokens = output.tokens
        if tokens is None:
            break
        text = apexes(tokens.view(Modality.REPORT).values[0].cpu()[top], config)
        points = lift(bounded(tokens.view(Modality.SLIDE).values[0].cpu()))
        apertures = half_aperture(text.radius, config.beta)
        if not found.cones:
            for token, aperture in zip(top, apertures.rad2deg().tolist(), strict=True):
                found.cones.append(Cone((token_of == token).nonzero()[:, 0].tolist(), aperture))
            best = patches[places].topk(min(config.k_p, len(places))).indices
            found.disc = _disc(text, Polar(points.radius[best], points.direction[best]))
        for cone, radius, direction, aperture in zip(found.cones, *text, apertures, strict=True):
            inside = exterior_angle(Polar(radius, direction), points) <= aperture
            cone.inside += places[inside].tolist()
    for cone in found.cones:
        cone.inside.sort(key=lambda patch: -found.patches[patch])
    return found


def _part_outputs(
    network: HyperSurvNetwork, patient: Patient, patches: int
) -> list[tuple[Tensor, ModelOutput]]:
    """Each micro-batch's places in the bag, and the model's answer for it."""
    prepared, model = network.prepare([patient]), network.model
    places = split_bag(patches, network.collator().most, None)
    outputs = []
    for row in range(len(places)):
        features = network.padder(prepared, slice(row, row + 1), prepared.streams)
        outputs.append(as_output(model(features), model, 1))
    return list(zip(places, outputs, strict=True))


def _disc(text: Polar, patches: Polar) -> pd.DataFrame:
    """Radii are exact. Directions are projected onto the plane that keeps most of them."""
    radius, directions = (torch.cat(pair) for pair in zip(text, patches, strict=True))
    flat: Tensor = directions @ torch.linalg.svd(directions, full_matrices=False).Vh[:2].T
    points = torch.polar((radius / 2).tanh(), torch.atan2(flat[:, -1], flat[:, 0]))
    kinds = ["report"] * len(text.radius) + ["patch"] * len(patches.radius)
    return pd.DataFrame({"kind": kinds, "x": points.real.numpy(), "y": points.imag.numpy()})
