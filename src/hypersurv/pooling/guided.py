"""Pooling with several queries, which the other modalities steer."""

from typing import Any

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Tokens, masked_mean
from hypersurv.pooling.base import Pooling, register_pooling


@register_pooling("guided")
class GuidedPooling(Pooling):
    """Each query pools a slice of the features, under ``softmax(X (A + Q c))``.

    c sums the other modalities' mean tokens, so a report can say which tissue to look at. The
    queries start apart, which gives a rare tissue several chances to be found. The scores that it
    returns are those of the queries' mean attention.

    Args:
        dim: The tokens' width.
        queries: How many queries there are, at most.
        gain: A factor on the scores.
        spread: The deviation of A's first entries.
        steer: Whether Q c is added. That is a kind of fusion, so a config without layers has none.
    """

    def __init__(
        self, dim: int, queries: int = 4, gain: float = 1.0, spread: float = 0.1, steer: bool = True
    ) -> None:
        super().__init__(dim)
        self.queries = max(count for count in range(1, queries + 1) if dim % count == 0)
        self.gain, self.steer = gain, steer
        self.fixed = nn.Parameter(spread * torch.randn(dim, self.queries))
        self.steered = nn.Linear(dim, dim * self.queries, bias=False)
        nn.init.zeros_(self.steered.weight)

    @classmethod
    def options_from(cls, config: HyperSurvConfig) -> dict[str, Any]:
        gain = config.score_gain / config.dim**0.5 if config.score_gain else 1.0
        return {"gain": gain, "steer": config.layers > 0}

    def forward(self, values: Tensor, mask: Tensor, context: Tokens) -> tuple[Tensor, Tensor]:
        summary = values.new_zeros(len(values), self.dim)
        for _, others, real in context.split() if self.steer else ():
            summary = summary + masked_mean(others, real, context.padded)
        steering = self.steered(summary).unflatten(1, self.fixed.shape) / self.dim**0.5
        scores = (self.gain * (self.fixed + steering)).mT @ values.mT
        weights = scores.float().masked_fill(~mask[:, None], -torch.inf).softmax(dim=2)
        pooled = (weights.to(values.dtype) @ values).unflatten(2, (self.queries, -1))
        return pooled.diagonal(dim1=1, dim2=2).mT.flatten(1), weights.detach().mean(dim=1).log()
