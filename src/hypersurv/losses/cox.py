"""Cox's partial likelihood."""

from torch import Tensor

from hypersurv.functional.cox import efron_nll
from hypersurv.losses.base import register_loss


@register_loss("cox", min_batch=2)
def cox(risk: Tensor, time: Tensor, event: Tensor, cohort: Tensor) -> Tensor:
    """:func:`~hypersurv.functional.cox_nll`, with each cohort as a stratum.

    Args:
        risk: ``(B,)`` log hazard ratios.
        time: ``(B,)`` times of the event or of censoring.
        event: ``(B,)`` true where the event was observed.
        cohort: ``(B,)`` each patient's cohort, as a number.
    """
    return efron_nll(risk, time, event, cohort).sum() / event.sum().clamp_min(1)
