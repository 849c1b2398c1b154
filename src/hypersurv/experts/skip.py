"""SkipFusion."""

from hypersurv.core.tokens import Tokens
from hypersurv.experts.base import Expert, register_expert


@register_expert("skip")
class SkipFusion(Expert):
    """Leaves the tokens as they are.

    Args:
        dim: The tokens' width.
    """

    def forward(self, tokens: Tokens) -> Tokens:
        return tokens
