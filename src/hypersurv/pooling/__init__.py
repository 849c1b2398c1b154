"""The built-in poolings. :func:`hypersurv.register_pooling` adds your own."""

from hypersurv.pooling.attention import AttentionPooling
from hypersurv.pooling.gated import GatedPooling
from hypersurv.pooling.guided import GuidedPooling

__all__ = ["AttentionPooling", "GatedPooling", "GuidedPooling"]
