"""Stateless mathematics. ``event`` is true when the event was observed; higher risk is worse."""

from hypersurv.functional.bss import boltzmann_semantic_score, bss_chance, smooth_bss_loss
from hypersurv.functional.concordance import concordance_index
from hypersurv.functional.cones import entailment_loss, genericity_loss
from hypersurv.functional.cox import cox_nll
from hypersurv.functional.likelihood import survival_nll

__all__ = [
    "boltzmann_semantic_score",
    "bss_chance",
    "concordance_index",
    "cox_nll",
    "entailment_loss",
    "genericity_loss",
    "smooth_bss_loss",
    "survival_nll",
]
