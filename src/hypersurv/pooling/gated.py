"""Gated attention pooling."""

from typing import Any

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.pooling.base import Pooling, register_pooling, softmax_pool


@register_pooling("gated")
class GatedPooling(Pooling):
    """The gated attention of Ilse et al. (2018), whose score is ``wᵀ(tanh(Vx) ⊙ sigmoid(Ux))``.

    Args:
        dim: The tokens' width.
        dropout: The dropout before ``w``.
    """

    def __init__(self, dim: int, dropout: float = 0.0) -> None:
        super().__init__(dim)
        self.gates = nn.Linear(dim, 2 * dim)
        self.score = nn.Sequential(nn.Dropout(dropout), nn.Linear(dim, 1, bias=False))

    @classmethod
    def options_from(cls, config: HyperSurvConfig) -> dict[str, Any]:
        return {"dropout": config.dropout}

    def scores(self, values: Tensor) -> Tensor:
        """``(..., 1)`` scores of ``(..., d)`` tokens."""
        content, gate = self.gates(values).chunk(2, dim=-1)
        return torch.as_tensor(self.score(content.tanh() * gate.sigmoid()))

    def forward(self, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return softmax_pool(values, mask, self.scores(values)[..., 0])
