"""SNNFusion."""

import torch
from torch import nn

from hypersurv.core.tokens import Modality, Tokens, masked_mean
from hypersurv.experts.norm import RMSNorm
from hypersurv.experts.registry import Expert, register_expert


@register_expert("snn")
class SNNFusion(Expert):
    """``S_m(RMS_m(X_m))``, plus the mean of that term for each other modality present.

    Args:
        dim: The tokens' width.
        dropout: The alpha dropout of the self-normalising layers ``S_m``.
    """

    def __init__(self, dim: int, dropout: float = 0.0) -> None:
        super().__init__(dim)
        self.branches = nn.ModuleList()
        for _ in Modality:
            linear = nn.Linear(dim, dim)
            # Patients take different routes, so each route starts close to the same function.
            nn.init.eye_(linear.weight)
            nn.init.zeros_(linear.bias)
            layers = RMSNorm(dim), linear, nn.SELU(), nn.AlphaDropout(dropout)
            self.branches.append(nn.Sequential(*layers))

    def forward(self, tokens: Tokens) -> Tokens:
        own = [(self.branches[kind](values), mask) for kind, values, mask in tokens.split()]
        means = [masked_mean(values, mask) for values, mask in own]
        total = torch.stack(means).sum(dim=0)
        fused = [x + (total - mean)[:, None] for (x, _), mean in zip(own, means, strict=True)]
        return tokens.with_values(torch.cat(fused, dim=1))
