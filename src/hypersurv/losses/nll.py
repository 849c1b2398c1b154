"""The negative log-likelihood of discrete hazards."""

from torch import Tensor

from hypersurv.core.config import HyperSurvConfig
from hypersurv.functional.likelihood import patient_nll
from hypersurv.losses.base import register_loss


@register_loss("nll", separable=True)
def nll(logits: Tensor, bins: Tensor, event: Tensor, config: HyperSurvConfig) -> Tensor:
    """Each row's term of :func:`~hypersurv.functional.survival_nll`, at the config's ``alpha``.

    Args:
        logits: ``(B, bins)`` hazard logits.
        bins: ``(B,)`` the bin of each patient's time.
        event: ``(B,)`` true where the event was observed.
        config: Gives ``alpha``.
    """
    return patient_nll(logits, bins, event, config.alpha)
