"""Pooling whose query comes from the other modalities."""

from torch import Tensor, nn

from hypersurv.core.tokens import Tokens
from hypersurv.pooling.attention import AttentionPooling
from hypersurv.pooling.base import register_pooling, softmax_pool


@register_pooling("guided")
class GuidedPooling(AttentionPooling):
    """The tokens' mean under ``softmax(X (A + Q c))``; c sums the other modalities' mean tokens.

    A report can so say which tissue to look at. A and Q start at zero.

    Args:
        dim: The tokens' width.
        gain: A factor on the scores.
    """

    def __init__(self, dim: int, gain: float = 1.0) -> None:
        super().__init__(dim, gain)
        self.query = nn.Linear(dim, dim, bias=False)
        nn.init.zeros_(self.query.weight)

    def forward(  # type: ignore[override]
        self, values: Tensor, mask: Tensor, context: Tokens
    ) -> tuple[Tensor, Tensor]:
        summary = values.new_zeros(len(values), self.dim)
        for kind, _, _ in context.split():
            summary = summary + context.mean(kind)
        query = self.weight + self.query(summary)[..., None] / self.dim**0.5
        return softmax_pool(values, mask, (values @ (self.gain * query))[..., 0])
