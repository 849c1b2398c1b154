"""The built-in experts. :func:`hypersurv.register_expert` adds your own."""

from hypersurv.experts.product import ProductFusion
from hypersurv.experts.skip import SkipFusion
from hypersurv.experts.snn import SNNFusion
from hypersurv.experts.trans import TransFusion

__all__ = ["ProductFusion", "SNNFusion", "SkipFusion", "TransFusion"]
