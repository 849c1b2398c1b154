"""The Tri-MoME layer: a gate that sends each micro-batch to one expert."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError
from hypersurv.core.tokens import Modality, Tokens, masked_mean
from hypersurv.experts.norm import RMSNorm
from hypersurv.experts.registry import make_expert


class Gate(nn.Module):
    """``W · Σ_m mean(GELU(RMSNorm_m(W_m X_m)))`` over the modalities present.

    Each mean has its running average over the training patients taken off. What all patients
    share would otherwise send them all to one expert.
    """

    centre: Tensor

    def __init__(self, dim: int, experts: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, dim, bias=False), RMSNorm(dim), nn.GELU())
            for _ in Modality
        )
        self.choose = nn.Linear(dim, experts, bias=False)
        self.register_buffer("centre", torch.zeros(len(Modality), dim))
        self._seen: dict[int, list[Tensor]] = {}

    def forward(self, tokens: Tokens) -> Tensor:
        terms = []
        for kind, values, mask in tokens.split():
            mean = masked_mean(self.branches[kind](values), mask).to(self.centre.dtype)
            present = mask.any(dim=1, keepdim=True)
            terms.append(mean - present * self.centre[kind])
            if self.training:
                self._seen.setdefault(kind, []).append(torch.cat([terms[-1].detach(), present], 1))
        with torch.autocast(self.centre.device.type, enabled=False):
            return torch.as_tensor(self.choose(torch.stack(terms).sum(dim=0)))

    def drift(self) -> Tensor:
        """For each modality, the sum of the centred means since the last call, and their count."""
        total = F.pad(torch.zeros_like(self.centre), (0, 1))
        for kind, rows in self._seen.items():
            total[kind] = torch.cat(rows).sum(dim=0)
        self._seen = {}
        return total


@torch.no_grad()
def recentre(gates: Sequence[Gate], speed: float) -> None:
    """Move the gates' centres towards this step's patients, alike on every process."""
    drifts = [gate.drift() for gate in gates]
    if drifts and speed:
        totals = torch.stack(drifts).nan_to_num(0, 0, 0)
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(totals)
        for gate, total in zip(gates, totals, strict=True):
            # A few patients say little about the mean, so they move it less.
            gate.centre += speed * total[:, :-1] / total[:, -1:].clamp_min(8)


class TriMoME(nn.Module):
    """Runs the chosen expert alone. A straight-through factor gives the gate its gradient."""

    def __init__(self, config: HyperSurvConfig, pool: Sequence[str]) -> None:
        super().__init__()
        landmarks = config.landmarks if config.attention == "landmark" else None
        built_in: dict[str, dict[str, Any]] = {
            "trans": {"heads": config.heads, "landmarks": landmarks},
            "snn": {"dropout": config.dropout},
        }
        self.pool = list(pool)
        self.gate = Gate(config.dim, len(pool))
        self.experts = nn.ModuleList(
            make_expert(n, config.dim, built_in.get(n, {}) | config.expert_options.get(n, {}))
            for n in pool
        )

    def forward(self, tokens: Tokens) -> tuple[Tokens, Tensor]:
        """The fused tokens, and each micro-batch's expert."""
        chance, choice = self.gate(tokens).softmax(dim=-1).max(dim=-1)
        routes, values, losses = choice.tolist(), tokens.values, dict(tokens.losses)
        outputs, order = [], []
        for route in sorted(set(routes)):
            order += (own := [row for row, chosen in enumerate(routes) if chosen == route])
            rows = torch.tensor(own, device=values.device)
            routed = tokens.rows(rows) if len(own) < len(routes) else replace(tokens, losses={})
            output = self.experts[route](routed)
            if not isinstance(output, Tokens):
                raise InputError(
                    f"The expert {self.pool[route]!r} must return tokens.with_values(...), "
                    f"not a {type(output).__name__}."
                )
            outputs.append(output.values.to(values.dtype))
            for name, loss in output.losses.items():
                losses[name] = losses.get(name, loss.new_zeros(len(routes))).index_add(
                    0, rows, loss
                )
        fused = outputs[0]
        if len(outputs) > 1:
            fused = torch.cat(outputs)[torch.tensor(order).argsort().to(values.device)]
        fused = torch.where(tokens.mask[..., None], fused, 0)
        if chance.requires_grad:
            # Zero in value. Its gradient says whether more of the expert's change would help.
            nudge = (chance - chance.detach()).to(values.dtype)[:, None, None]
            fused = torch.addcmul(fused, nudge, (fused - values).detach())
        return replace(tokens, values=fused, losses=losses), choice
