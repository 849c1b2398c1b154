"""Genes: aligned by name, rank-normalised within each cohort, and partly whitened."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hypersurv.core.columns import ASSAY, gene_symbol
from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError
from hypersurv.core.origin import GenePanel, GeneValues
from hypersurv.core.patient import Patient
from hypersurv.core.randomness import seeded
from hypersurv.preprocessing.base import COLUMNS_AT_ONCE, Fitted, Scaler, of_cohort

UNGROUPED = "(no group)"
_KNOTS = 64
_COMPONENTS = 64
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
    ordered = np.sort(values.T.contiguous().numpy())  # Far quicker than torch, which also ranks.
    return torch.from_numpy(ordered).gather(1, places.long())


def rank_share(knots: Tensor, values: Tensor) -> Tensor:
    """The mid-rank in (0, 1) of ``(n, genes)`` values among the knots, NaN where unknown."""
    columns = values.T.contiguous()
    ranks = torch.searchsorted(knots, columns) + torch.searchsorted(knots, columns, right=True)
    shares = (ranks.T + 1) / (2 * knots.shape[1] + 2)
    return shares.masked_fill(values.isnan() | knots[:, 0].isnan(), torch.nan)


class GeneInputs(Fitted):
    """The model's gene panel, each cohort's quantiles, and the components to shrink.

    ``measured`` is every gene that training had, and ``names`` those that the model reads. With
    ``z_scores`` the genes are not ranked.
    """

    measured: tuple[str, ...]
    names: tuple[str, ...]
    groups: dict[str, Tensor]
    knots: Tensor = torch.zeros(0)
    mean: Tensor = torch.zeros(0)
    components: Tensor = torch.zeros(0)
    scale: Tensor = torch.zeros(0)
    z_scores: Scaler | None = None

    @classmethod
    def fit(
        cls, patients: Sequence[Patient], cohort: Tensor, cohorts: int, config: HyperSurvConfig
    ) -> Self:
        """From patients with genes. Their panels may differ."""
        panels = list(dict.fromkeys(map(_panel, patients)))
        self = cls._from_panels(panels, config.ungrouped_genes)
        values = torch.empty(len(patients), len(self.names))
        for row, patient in zip(values, patients, strict=True):
            row.copy_(self.align(patient).detach())
        if not config.gene_ranks:
            self.z_scores = Scaler.fit(values, cohort, cohorts)
        groups = [values if cohorts == 1 else values[cohort == index] for index in range(cohorts)]
        knots = [[quantile_knots(x) for x in rows.split(COLUMNS_AT_ONCE, 1)] for rows in groups]
        self.knots = torch.stack([torch.cat(own) for own in knots])
        self.mean = torch.stack([self._centre(rows, index) for index, rows in enumerate(groups)])
        self.components = torch.zeros(0, len(self.names))
        if config.gene_whitening:
            step = len(values) // _ROWS_FOR_COMPONENTS + 1
            sample = torch.cat([rows[::step] / _typical_norm(rows) for rows in groups])
            self.components = shrinkage(sample, config.gene_whitening)
        norms = [_typical_norm(rows, self.components) for rows in groups]
        self.scale = 1 / torch.stack(norms)
        return self

    def _centre(self, rows: Tensor, cohort: int) -> Tensor:
        """Turn a cohort's values into centred scores, in place, and return the mean taken off."""
        for block in rows.split(max(2**21 // rows.shape[1], 1)):
            block.copy_(self._scores(block, cohort))
        mean = torch.cat([block.nanmean(dim=0) for block in rows.split(COLUMNS_AT_ONCE, 1)])
        rows.sub_(mean).nan_to_num_(0)
        return mean

    def _scores(self, values: Tensor, cohort: int) -> Tensor:
        """``(n, genes)`` values as normal scores or z-scores, NaN where unknown."""
        if self.z_scores:
            return self.z_scores.z_scores(values, cohort)
        knots = of_cohort(self.knots, cohort)
        scores = torch.special.ndtri(rank_share(knots, values.detach()))
        if values.requires_grad:
            # Ranks have no slope. A layer upstream gets that of a z-score, at the same value.
            spread = knots.std(dim=1).nan_to_num(0)
            change = (values - values.detach()).nan_to_num(0)
            scores = scores + change * torch.where(spread > 0, 1 / spread, 0)
        return torch.as_tensor(scores)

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
            return genes.values.cpu()[source].float().masked_fill(source < 0, torch.nan)
        groups = [columns for name, columns in self.groups.items() if name != UNGROUPED]
        sizes, expected = [len(group) for group in genes], [len(group) for group in groups]
        if sizes != expected:
            raise InputError(
                f"Patient {patient.id} has gene groups of sizes {sizes}, not {expected}."
            )
        values = torch.full((len(self.names),), torch.nan)
        values[torch.cat(groups)] = torch.cat([group.cpu().float() for group in genes])
        return values

    def encode(self, patient: Patient, cohort: int) -> tuple[Tensor, Tensor] | None:
        """Scores of typical norm 1 and which groups have any value, or ``None`` if none has."""
        scores = self._scores(self.align(patient)[None], cohort)[0]
        known = ~scores.isnan()
        if not known.any():
            return None
        centred = (scores - of_cohort(self.mean, cohort)).nan_to_num(0)
        whitened = centred - centred @ self.components.T @ self.components
        present = torch.stack([known[columns].any() for columns in self.groups.values()])
        return whitened * known * of_cohort(self.scale, cohort), present


def _panel(patient: Patient) -> GenePanel:
    if isinstance(patient.genes, GeneValues):
        return patient.genes.panel
    return _unnamed_panel(tuple(len(group) for group in patient.genes or ()))


@functools.cache
def _unnamed_panel(sizes: tuple[int, ...]) -> GenePanel:
    names = tuple(f"{group}:{gene}" for group, size in enumerate(sizes) for gene in range(size))
    columns = torch.arange(len(names)).split(list(sizes))
    return GenePanel(names, {f"group {n}": rows.tolist() for n, rows in enumerate(columns)})


def _typical_norm(rows: Tensor, components: Tensor | None = None) -> Tensor:
    """The root mean square of the rows' norms, after whitening if ``components`` are given."""
    total = rows.norm(dim=1).double().square().sum()
    if components is not None:
        along = (rows @ components.T).double()
        overlap = (components @ components.T).double()
        total = total - 2 * along.square().sum() + (along @ overlap * along).sum()
    norm = (total / len(rows)).sqrt().float()
    return torch.where(norm > 1e-6, norm, 1)


def shrinkage(rows: Tensor, share: float) -> Tensor:
    """``C`` such that ``x − xCᵀC`` damps the leading components, which are mostly not signal.

    A component that holds ``share`` of the variance has that variance halved.
    """
    with seeded(None, 0):
        _, spread, axes = torch.svd_lowrank(rows, min(2 * _COMPONENTS, *rows.shape), niter=3)
    threshold = (share * rows.square().sum()).clamp_min(1e-12)
    removed = 1 - (1 + spread[:_COMPONENTS] ** 2 / threshold).rsqrt()
    return (axes[:, :_COMPONENTS] * removed.sqrt()).T.contiguous()
