"""torchmetrics classes that work in any LightningModule, on one device or many.

They load on first use, because torchmetrics imports transformers wherever that is installed.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hypersurv.metrics.bss import BoltzmannSemanticScore
    from hypersurv.metrics.concordance import ConcordanceIndex

__all__ = ["BoltzmannSemanticScore", "ConcordanceIndex"]

_HOMES = {"BoltzmannSemanticScore": "bss", "ConcordanceIndex": "concordance"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
