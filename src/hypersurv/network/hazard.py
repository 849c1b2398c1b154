"""From a model's scores to survival curves: the baseline hazard, and the blend with the branch."""

import copy
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hypersurv.core.features import Outcomes
from hypersurv.functional.cox import breslow_hazard
from hypersurv.functional.curves import survival_curve
from hypersurv.preprocessing.fitted import Inputs


class Scores(NamedTuple):
    """All that some patients' curves follow from, at any share for the network.

    Attributes:
        network: ``(parts, 1 or bins)`` the model's scores for each micro-batch.
        owner: ``(parts,)`` each micro-batch's patient.
        weight: ``(parts,)`` its weight in that patient's averages.
        offset: ``(n,)`` the covariates' log hazard ratio.
        linear: ``(n,)`` the linear branch's.
        cohort: ``(n,)`` each patient's cohort.
    """

    network: Tensor
    owner: Tensor
    weight: Tensor
    offset: Tensor
    linear: Tensor
    cohort: Tensor

    @classmethod
    def joined(cls, batches: Sequence["Scores"]) -> "Scores":
        """Several batches as one."""
        starts = itertools.accumulate((len(batch.offset) for batch in batches), initial=0)
        moved = [x._replace(owner=x.owner + n) for x, n in zip(batches, starts, strict=False)]
        return cls(*map(torch.cat, zip(*moved, strict=True)))

    def of(self, rows: Tensor) -> "Scores":
        """Some of the patients, each once."""
        place = torch.full_like(self.cohort, -1).index_put((rows,), torch.arange(len(rows)))
        owner = place[self.owner]
        parts = (self.network[owner >= 0], owner[owner >= 0], self.weight[owner >= 0])
        return Scores(*parts, self.offset[rows], self.linear[rows], self.cohort[rows])

    def cpu(self) -> "Scores":
        """On the CPU."""
        return Scores(*(column.cpu() for column in self))

    def by_patient(self, values: Tensor) -> Tensor:
        """Values with a row for each micro-batch, averaged into a row for each patient."""
        weighted = values * self.weight.view(-1, *[1] * (values.ndim - 1)).to(values.dtype)
        return values.new_zeros(len(self.offset), *values.shape[1:]).index_add(
            0, self.owner, weighted
        )

    def single(self) -> Tensor:
        """``(n,)`` the model's one score for each patient."""
        return self.by_patient(self.network.mean(dim=1))

    def blended(self, share: Tensor | float) -> Tensor:
        """``(n,)`` log hazard ratios, when the network has this share."""
        return share * self.single() + (1 - share) * self.linear + self.offset


class Hazard(nn.Module):
    """A baseline hazard for each cohort, and the network's share of a prediction.

    Args:
        inputs: Gives the bins and the life table.
        learnt: Whether the loss trains hazards, with a shift of the life table. Otherwise the
            baseline is Breslow's.
        share: The network's share, until validation patients choose it.
    """

    edges: Tensor
    life_table: Tensor
    cumulative: Tensor
    share: Tensor

    def __init__(self, inputs: Inputs, learnt: bool, share: float) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros_like(inputs.baseline)) if learnt else None
        self.register_buffer("edges", inputs.edges.clone(), persistent=False)
        self.register_buffer("life_table", inputs.baseline.clone(), persistent=False)
        self.register_buffer("share", torch.tensor(share))
        if not learnt:
            self.register_buffer("cumulative", F.softplus(inputs.baseline).cumsum(dim=1))

    def on_cpu(self) -> "Hazard":
        """A copy in evaluation mode, for scores that were gathered on the CPU."""
        with torch.inference_mode(False):
            return copy.deepcopy(self).cpu().requires_grad_(False).eval()

    def logits(self, scores: Scores, share: Tensor | float) -> Tensor:
        """``(parts, bins)`` hazard logits."""
        assert self.shift is not None
        cohort = scores.cohort[scores.owner]
        own = scores.network + _rows(self.shift, cohort)
        fixed = (scores.offset + (1 - share) * scores.linear)[scores.owner, None]
        return share * own + _rows(self.life_table, cohort) + fixed

    def survival(self, scores: Scores, share: Tensor | float) -> Tensor:
        """``(n, bins)`` float64 chances of outliving each of ``edges``."""
        if self.shift is not None:
            return scores.by_patient(survival_curve(self.logits(scores, share).double()))
        ratio = scores.blended(share).double().clamp_max(50).exp()
        return (-ratio[:, None] * _rows(self.cumulative, scores.cohort)).exp()

    def fit_breslow(self, risk: Tensor, outcomes: Outcomes) -> None:
        """Set each cohort's baseline from its training patients' log hazard ratios, on the CPU."""
        table = self.cumulative.to("cpu", copy=True)
        for index in outcomes.cohort.unique():
            own = outcomes.cohort == index
            if outcomes.event[own].any():
                known = risk[own], outcomes.time[own], outcomes.event[own]
                table[index] = breslow_hazard(*known, self.edges.cpu())
        with torch.no_grad():
            self.cumulative.copy_(table)


def _rows(table: Tensor, cohort: Tensor) -> Tensor:
    """Each patient's cohort's row. A cohort that training never had gets the rows' mean."""
    return torch.cat([table, table.mean(dim=0, keepdim=True)])[cohort]
