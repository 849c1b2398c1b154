"""Cancer survival prediction from slide features, genes and pathology reports.

Names load on first use, so that importing the package, or asking the command line for help, is
quick.
"""

import importlib
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hypersurv.core.config import HyperSurvConfig
    from hypersurv.core.errors import HyperSurvWarning, InputError
    from hypersurv.core.patient import Batch, Patient, collate
    from hypersurv.core.tokens import Modality, Tokens
    from hypersurv.data.datamodule import CohortDataModule
    from hypersurv.data.simulate import simulate_cohort
    from hypersurv.experts.registry import Expert, list_experts, register_expert
    from hypersurv.nn.network import HyperSurvNetwork
    from hypersurv.training.module import HyperSurvModule

__version__ = version("hypersurv")
__all__ = [
    "Batch",
    "CohortDataModule",
    "Expert",
    "HyperSurvConfig",
    "HyperSurvModule",
    "HyperSurvNetwork",
    "HyperSurvWarning",
    "InputError",
    "Modality",
    "Patient",
    "Tokens",
    "collate",
    "list_experts",
    "register_expert",
    "simulate_cohort",
]

_HOMES = {
    "core.patient": ("Batch", "Patient", "collate"),
    "core.config": ("HyperSurvConfig",),
    "data.datamodule": ("CohortDataModule",),
    "data.simulate": ("simulate_cohort",),
    "core.errors": ("HyperSurvWarning", "InputError"),
    "experts.registry": ("Expert", "list_experts", "register_expert"),
    "training.module": ("HyperSurvModule",),
    "nn.network": ("HyperSurvNetwork",),
    "core.tokens": ("Modality", "Tokens"),
}
_SUBMODULES = ("experts", "functional", "metrics", "report", "testing", "workflows")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"hypersurv.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"hypersurv.{home}"), name)
    raise AttributeError(f"module 'hypersurv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
