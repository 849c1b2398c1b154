"""Reading scores from pooled tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Tokens, masked_mean


class ScoreHead(nn.Module):
    """A linear read-out of the pooled vectors, and on request one of each modality's mean token.

    Args:
        names: The modalities, in the order of their codes.
        outputs: The scores' width.
        config: Gives the width, the gains and the dropout.
    """

    def __init__(self, names: Sequence[str], outputs: int, config: HyperSurvConfig) -> None:
        super().__init__()
        self.names, self.dropout = list(names), nn.Dropout(config.dropout)
        self.fused_gain, self.unimodal_gain = config.fused_gain, config.unimodal_gain
        shape, scale = (len(names), config.dim, outputs), config.head_init / config.dim**0.5
        self.fused = nn.Parameter(scale * torch.randn(shape))
        self.unimodal = nn.Parameter(scale * torch.randn(shape)) if config.unimodal_weight else None

    def forward(self, embedded: Tokens, pooled: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """``(B, outputs)`` scores; and by name each modality's own, from its unfused tokens."""
        with torch.autocast(self.fused.device.type, enabled=False):
            pooled = self.dropout(pooled.to(self.fused.dtype))
            scores = self.fused_gain * (pooled.flatten(1) @ self.fused.flatten(0, 1))
            heads = {}
            if self.unimodal is not None:
                for kind, values, mask in embedded.split():
                    mean = masked_mean(values.to(pooled.dtype), mask, embedded.padded)
                    heads[self.names[kind]] = mean @ self.unimodal[kind]
            if heads and self.unimodal_gain:
                scores = scores + self.unimodal_gain * torch.stack(list(heads.values())).sum(dim=0)
            return scores, heads
