"""torchmetrics classes that work in any LightningModule, on one device or many."""

from hypersurv.metrics.bss import BoltzmannSemanticScore
from hypersurv.metrics.concordance import ConcordanceIndex

__all__ = ["BoltzmannSemanticScore", "ConcordanceIndex"]
