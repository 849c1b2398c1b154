"""The gate of a Tri-MoME layer."""

import torch
from torch import Tensor, nn

from hypersurv.core.tokens import Tokens, masked_mean
from hypersurv.nn.norm import RMSNorm

# A few patients say little about the mean, so fewer than this move the centre less.
_PATIENTS_FOR_A_FULL_STEP = 8


class Gate(nn.Module):
    """``W · Σ_m mean(GELU(RMSNorm_m(W_m X_m)))`` over the modalities present.

    Each mean has its running average over the training patients taken off. What all patients
    share would otherwise send them all to one expert.

    Args:
        dim: The tokens' width.
        experts: How many experts there are to choose from.
        modalities: How many modalities there are.
        most: Each mean is over at most this many evenly spaced tokens.
    """

    centre: Tensor

    def __init__(self, dim: int, experts: int, modalities: int, most: int | None = None) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, dim, bias=False), RMSNorm(dim), nn.GELU())
            for _ in range(modalities)
        )
        self.choose = nn.Linear(dim, experts, bias=False)
        self.most = most
        self.register_buffer("centre", torch.zeros(modalities, dim))

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """``(B, experts)`` logits; and for each modality, its centred means' sum and count."""
        blank = self.centre.new_zeros(len(tokens.values), self.centre.shape[1])
        means = [blank] * len(self.centre)
        present = [tokens.mask.new_zeros(len(blank))] * len(self.centre)
        for kind, values, mask in tokens.split():
            if self.most and mask.shape[1] > self.most:
                values, mask = _evenly_spaced(values, mask, self.most)
            means[kind] = masked_mean(self.branches[kind](values), mask, tokens.padded).to(blank)
            present[kind] = mask.any(dim=1)
        with torch.autocast(self.centre.device.type, enabled=False):
            counted = torch.stack(present).unsqueeze(2)
            centred = (torch.stack(means) - self.centre.unsqueeze(1)) * counted
            drift = torch.cat([centred.detach(), counted.to(blank)], dim=2).sum(dim=1)
            return self.choose(centred.sum(dim=0)), drift

    def recentre(self, drift: Tensor, speed: float) -> None:
        """Move the centre towards a step's patients, from the sum of what ``forward`` gave."""
        drift = drift.nan_to_num(0, 0, 0)
        step = drift[:, :-1] / drift[:, -1:].clamp_min(_PATIENTS_FOR_A_FULL_STEP)
        # Not in place: activations that are recomputed later need the centre that they had.
        self.centre = self.centre + speed * step


def _evenly_spaced(values: Tensor, mask: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """At most ``most`` of each row's real tokens, the same ones whatever the padding."""
    counts = mask.sum(dim=1, keepdim=True)
    steps = torch.arange(most, device=mask.device)
    ranks = steps * counts.clamp_min(most) // most
    places = torch.searchsorted(mask.cumsum(dim=1), ranks + 1).clamp_max(mask.shape[1] - 1)
    return values.take_along_dim(places[..., None], dim=1), steps < counts
