"""Genes: aligned by name, rank-normalised within each cohort, and partly whitened."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from hypersurv.core.columns import ASSAY, gene_symbol
from hypersurv.core.errors import InputError
from hypersurv.core.origin import GenePanel, GeneValues
from hypersurv.core.patient import Patient
from hypersurv.inputs.base import Fitted

UNGROUPED = "(no group)"
_KNOTS = 64
_COMPONENTS = 64
# A component that holds this share of the variance has that variance halved.
_SHRINK_FROM = 0.01
_ROWS_FOR_COMPONENTS = 2048


@functools.lru_cache(maxsize=64)
def match_genes(wanted: tuple[str, ...], offered: tuple[str, ...]) -> Tensor:
    """Where each wanted gene is among those offered, or −1. A bare symbol means expression."""

    def key(name: str) -> tuple[str, str]:
        assay = ASSAY.search(name)
        return gene_symbol(name), assay[1].lower() if assay else "rnaseq"

    exact = {name: index for index, name in enumerate(offered)}
    loose = {key(name): index for name, index in reversed(exact.items())}
    return torch.tensor([exact.get(name, loose.get(key(name), -1)) for name in wanted])


def quantile_knots(values: Tensor) -> Tensor:
    """``(genes, knots)`` evenly spaced order statistics of each column, NaN for an empty one."""
    if not len(values):
        return torch.full((values.shape[1], _KNOTS), torch.nan)
    places = (torch.arange(_KNOTS) + 0.5) / _KNOTS * (~values.isnan()).sum(dim=0)[:, None]
    return values.T.sort(dim=1).values.gather(1, places.long())


def rank_share(knots: Tensor, values: Tensor) -> Tensor:
    """The mid-rank in (0, 1) of ``(n, genes)`` values among the knots, NaN where unknown."""
    columns = values.T.contiguous()
    ranks = torch.searchsorted(knots, columns) + torch.searchsorted(knots, columns, right=True)
    shares = (ranks.T + 1) / (2 * knots.shape[1] + 2)
    return shares.masked_fill(values.isnan() | knots[:, 0].isnan(), torch.nan)


class GeneInputs(Fitted):
    """The model's gene panel, each cohort's quantiles, and the components to shrink.

    ``measured`` is every gene that training had, and ``names`` those that the model reads.
    """

    measured: tuple[str, ...]
    names: tuple[str, ...]
    groups: dict[str, Tensor]
    knots: Tensor = torch.zeros(0)
    mean: Tensor = torch.zeros(0)
    components: Tensor = torch.zeros(0)
    scale: Tensor = torch.zeros(0)

    @classmethod
    def fit(
        cls, patients: Sequence[Patient], cohort: Tensor, cohorts: int, ungrouped: bool
    ) -> Self:
        """From patients with genes. Their panels may differ."""
        self = cls._from_panels(list(dict.fromkeys(map(_panel, patients))), ungrouped)
        values = torch.stack([self.align(patient) for patient in patients])
        groups = [values[cohort == index] for index in range(cohorts)]
        self.knots = torch.stack([quantile_knots(rows) for rows in groups])
        groups = [torch.special.ndtri(x) for x in map(rank_share, self.knots, groups)]
        self.mean = torch.stack([rows.nanmean(dim=0) for rows in groups])
        groups = [(x - mean).nan_to_num(0) for x, mean in zip(groups, self.mean, strict=True)]
        rows = torch.cat([x / _typical_norm(x) for x in groups])
        self.components = _shrinkage(rows[:: len(rows) // _ROWS_FOR_COMPONENTS + 1])
        self.scale = torch.stack([1 / _typical_norm(self._whiten(rows)) for rows in groups])
        return self

    @classmethod
    def _from_panels(cls, panels: Sequence[GenePanel], ungrouped: bool) -> Self:
        members: dict[str, dict[str, None]] = defaultdict(dict)
        for panel in panels:
            for group, columns in panel.groups.items():
                members[group] |= dict.fromkeys(panel.names[column] for column in columns)
        grouped = {name: None for names in members.values() for name in names}
        rest = {name: None for panel in panels for name in panel.names if name not in grouped}
        measured = (*grouped, *rest)
        if ungrouped and rest:
            members[UNGROUPED] = rest
            grouped |= rest
        place = {name: index for index, name in enumerate(grouped)}
        groups = {g: torch.tensor([place[n] for n in names]).long() for g, names in members.items()}
        return cls(measured=measured, names=tuple(grouped), groups=groups)

    def align(self, patient: Patient) -> Tensor:
        """A patient's values in the order of ``names``, NaN where missing."""
        genes = patient.genes
        assert genes is not None
        if isinstance(genes, GeneValues):
            source = match_genes(self.names, genes.panel.names)
            return genes.values[source].float().masked_fill(source < 0, torch.nan)
        groups = [columns for name, columns in self.groups.items() if name != UNGROUPED]
        sizes, expected = [len(group) for group in genes], [len(group) for group in groups]
        if sizes != expected:
            raise InputError(
                f"Patient {patient.id} has gene groups of sizes {sizes}, not {expected}."
            )
        values = torch.full((len(self.names),), torch.nan)
        values[torch.cat(groups)] = torch.cat([group.detach().cpu().float() for group in genes])
        return values

    def _whiten(self, scores: Tensor) -> Tensor:
        return scores - scores @ self.components.T @ self.components

    def encode(self, patient: Patient, cohort: int) -> tuple[Tensor, Tensor] | None:
        """Scores of typical norm 1 and which groups have any value, or ``None`` if none has."""
        shares = rank_share(self.knots[cohort], self.align(patient)[None])[0]
        known = ~shares.isnan()
        if not known.any():
            return None
        scores = self._whiten((torch.special.ndtri(shares) - self.mean[cohort]).nan_to_num(0))
        present = torch.stack([known[columns].any() for columns in self.groups.values()])
        return scores * known * self.scale[cohort], present


def _panel(patient: Patient) -> GenePanel:
    if isinstance(patient.genes, GeneValues):
        return patient.genes.panel
    return _unnamed_panel(tuple(len(group) for group in patient.genes or ()))


@functools.cache
def _unnamed_panel(sizes: tuple[int, ...]) -> GenePanel:
    names = tuple(f"{group}:{gene}" for group, size in enumerate(sizes) for gene in range(size))
    columns = torch.arange(len(names)).split(list(sizes))
    return GenePanel(names, {f"group {n}": rows.tolist() for n, rows in enumerate(columns)})


def _typical_norm(rows: Tensor) -> Tensor:
    norm = rows.square().sum(dim=1).mean().sqrt()
    return torch.where(norm > 1e-6, norm, 1)


def _shrinkage(rows: Tensor) -> Tensor:
    """``C`` such that ``x − xCᵀC`` damps the leading components, which are mostly not signal."""
    tall = len(rows) > rows.shape[1]  # The smaller product has the same eigenvalues.
    variance, mixing = torch.linalg.eigh((rows.T @ rows if tall else rows @ rows.T).double())
    threshold = (_SHRINK_FROM * variance.sum()).clamp_min(1e-12)
    variance, mixing = variance[-_COMPONENTS:].clamp_min(1e-9), mixing[:, -_COMPONENTS:]
    removed = 1 - (1 + variance / threshold).rsqrt()
    if tall:
        return (mixing * removed.sqrt()).float().T
    return (mixing * (removed / variance).sqrt()).float().T @ rows
