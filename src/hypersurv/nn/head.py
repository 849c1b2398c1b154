"""The hazard head, and the survival losses on it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Modality, Tokens, masked_mean
from hypersurv.functional.curves import time_bins
from hypersurv.functional.likelihood import patient_nll
from hypersurv.inputs.fitted import Encoded, Inputs
from hypersurv.nn.fusion import Readout

# The fused read-out has the most room to overfit, so beside the modalities' own it learns slowest.
_FUSED_GAIN, _UNIMODAL_GAIN = 0.2, 0.5
_INITIAL_SCALE, _AUXILIARY_WEIGHT = 0.1, 2.0


class Known(NamedTuple):
    """What is known of each patient before the network runs.

    Attributes:
        offset: The covariates' log hazard ratio.
        linear: The linear branch's; zero in training, when the network learns on its own.
        taught: The auxiliary columns'; NaN where unknown, and outside training.
    """

    cohort: Tensor
    bins: Tensor
    event: Tensor
    offset: Tensor
    linear: Tensor
    taught: Tensor

    @classmethod
    def of(cls, patients: Sequence[Encoded], inputs: Inputs, training: bool) -> "Known":
        """For a batch."""
        time, event, cohort = inputs.outcomes([encoded.patient for encoded in patients])
        return cls(
            cohort,
            time_bins(time.nan_to_num(0), inputs.edges),
            event,
            torch.tensor([inputs.offset(e.patient) for e in patients], dtype=torch.float32),
            torch.tensor([0.0 if training else float(inputs.linear(e)) for e in patients]),
            torch.tensor([inputs.taught(e.patient) if training else torch.nan for e in patients]),
        )

    def rows(self, rows: Tensor, device: torch.device) -> "Known":
        """For each micro-batch, from its patient's row."""
        return Known(*(column[rows].to(device, non_blocking=True) for column in self))


class HazardHead(nn.Module):
    """Linear read-outs over a baseline hazard per cohort.

    A read-out has a score for each bin, or one for all, and then a guess at the auxiliary score.
    """

    def __init__(self, inputs: Inputs, config: HyperSurvConfig) -> None:
        super().__init__()
        self.outputs = 1 + (1 if config.proportional else len(inputs.edges))
        self.alpha, self.guesses = config.alpha, inputs.teacher is not None
        self.shift = nn.Parameter(torch.zeros_like(inputs.baseline))
        self.dropout = nn.Dropout(config.dropout)
        shape = (len(Modality), config.dim, self.outputs)
        self.fused = nn.Parameter(_INITIAL_SCALE * torch.randn(shape) / config.dim**0.5)
        self.unimodal = None
        if config.unimodal_weight:
            self.unimodal = nn.Parameter(_INITIAL_SCALE * torch.randn(shape) / config.dim**0.5)

    def forward(self, embedded: Tokens, readout: Readout) -> tuple[Tensor, Tensor | None]:
        """The ``(B, outputs)`` read-out, and the modalities' own as ``(3, B, outputs)``."""
        with torch.autocast(self.shift.device.type, enabled=False):
            pooled = self.dropout(readout.pooled.to(self.shift.dtype))
            fused = pooled.flatten(1) @ self.fused.flatten(0, 1)
            if self.unimodal is None:
                return fused, None
            means = [torch.zeros_like(pooled[:, 0])] * len(Modality)
            for kind, values, mask in embedded.split():
                means[kind] = masked_mean(values.to(pooled.dtype), mask)
            own = torch.stack(means) @ self.unimodal
            return _FUSED_GAIN * fused + _UNIMODAL_GAIN * own.sum(dim=0), own

    def logits(self, outputs: Tensor, known: Known, baseline: Tensor, linear: float) -> Tensor:
        """Hazard logits. ``linear`` is the linear branch's share of the modalities' score."""
        scores = outputs[..., :-1]
        if self.guesses:
            guess = torch.where(known.taught.isnan(), outputs[..., -1], known.taught)
            scores = scores + guess[..., None]
        scores = (1 - linear) * (scores + self.shift[known.cohort])
        fixed = known.offset + linear * known.linear
        return scores + baseline.to(scores)[known.cohort] + fixed[:, None]

    def losses(self, outputs: Tensor, logits: Tensor, known: Known) -> tuple[Tensor, Tensor]:
        """The negative log-likelihood, and the squared error of the auxiliary guess."""
        error = (outputs[..., -1] - known.taught.nan_to_num(0)) * ~known.taught.isnan()
        nll = patient_nll(logits, known.bins, known.event, self.alpha)
        return nll, _AUXILIARY_WEIGHT * error.square()
