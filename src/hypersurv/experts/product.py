"""ProductFusion."""

import torch
from torch import nn

from hypersurv.core.tokens import Modality, Tokens, masked_mean
from hypersurv.experts.base import Expert, register_expert


@register_expert("product")
class ProductFusion(Expert):
    """``X_m + U_m X_m ⊙ tanh(V_m c_m)``, where ``c_m`` sums the other modalities' mean tokens.

    Sums and attention find slowly what a product states at once: that one modality's effect
    depends on another, or that a patch is of the tissue which the report names.

    Args:
        dim: The tokens' width.
        modalities: How many modalities there are.
    """

    def __init__(self, dim: int, modalities: int = len(Modality)) -> None:
        super().__init__(dim)
        self.own = nn.ModuleList(nn.Linear(dim, dim, bias=False) for _ in range(modalities))
        self.others = nn.ModuleList(nn.Linear(dim, dim, bias=False) for _ in range(modalities))

    def forward(self, tokens: Tokens) -> Tokens:
        pieces = tokens.split()
        means = [masked_mean(values, mask, tokens.padded) for _, values, mask in pieces]
        total = torch.stack(means).sum(dim=0)
        fused = []
        for (kind, values, _), mean in zip(pieces, means, strict=True):
            factor = self.others[kind](total - mean).tanh()
            fused.append(values.addcmul(self.own[kind](values), factor.unsqueeze(1)))
        return tokens.with_values(torch.cat(fused, dim=1))
