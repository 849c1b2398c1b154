"""The HyperSurv paper's pooling: one scoring vector."""

from typing import Any

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.pooling.base import Pooling, register_pooling, softmax_pool


@register_pooling("attention")
class AttentionPooling(Pooling):
    """The tokens' mean under ``softmax(X A)``. A starts at zero, so attention is all learnt.

    Args:
        dim: The tokens' width.
        gain: A factor on the scores.
    """

    def __init__(self, dim: int, gain: float = 1.0) -> None:
        super().__init__(dim)
        self.weight, self.gain = nn.Parameter(torch.zeros(dim, 1)), gain

    @classmethod
    def options_from(cls, config: HyperSurvConfig) -> dict[str, Any]:
        return {"gain": config.score_gain / config.dim**0.5} if config.score_gain else {}

    def forward(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return softmax_pool(values, mask, (values @ (self.gain * self.weight)).squeeze(2))
