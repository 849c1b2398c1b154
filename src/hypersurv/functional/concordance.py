"""Harrell's concordance index."""

import torch
from torch import Tensor

from hypersurv.core.errors import InputError, warn
from hypersurv.functional.likelihood import as_flags

_TIED = 1e-8
_PAIRS_AT_ONCE = 2**22


def concordance_index(risk: Tensor, time: Tensor, event: Tensor) -> Tensor:
    """The share of comparable pairs in which the patient who died first has the higher risk.

    Ties are treated as scikit-survival treats them: risks within 1e-8 count half, and at equal
    times an event is comparable with a censoring but not with another event. With no comparable
    pair the result is NaN, with a warning.

    Args:
        risk: ``(n,)`` higher for shorter survival.
        time: ``(n,)`` time to the event or to censoring.
        event: ``(n,)`` true when the event was observed.

    >>> risk, time = torch.tensor([3.0, 1.0, 2.0]), torch.tensor([1.0, 2.0, 3.0])
    >>> round(float(concordance_index(risk, time, torch.tensor([True, True, False]))), 3)
    0.667
    """
    risk, time, event = checked_outcomes(risk, time, event)
    everyone = torch.ones(1, len(risk), dtype=torch.float64, device=risk.device)
    score = weighted_concordance(risk, time, event, everyone)[0]
    if score.isnan():
        warn("The C-index is NaN: no pair of patients is comparable.")
    return score


def checked_outcomes(risk: Tensor, time: Tensor, event: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``(n,)`` risks and times as finite float64 vectors, and ``(n,)`` events as flags."""
    risk, time, event = (torch.as_tensor(x).detach() for x in (risk, time, event))
    if risk.ndim != 1 or not risk.shape == time.shape == event.shape:
        shapes = ", ".join(str(tuple(x.shape)) for x in (risk, time, event))
        raise InputError(f"risk, time and event must be vectors of one length, not {shapes}.")
    for name, values in (("risk", risk), ("time", time)):
        if not values.isfinite().all():
            raise InputError(f"{name} holds NaN or infinite values; all must be finite.")
    return risk.double(), time.double(), as_flags(event)


def weighted_concordance(risk: Tensor, time: Tensor, event: Tensor, weights: Tensor) -> Tensor:
    """The ``(draws,)`` C-indexes of resampled patients, NaN where no pair is comparable.

    Args:
        risk: ``(n,)`` higher for shorter survival.
        time: ``(n,)`` time to the event or to censoring.
        event: ``(n,)`` true when the event was observed.
        weights: ``(draws, n)`` float64, how often each draw counts each patient.
    """
    agreeing, pairs = weights.new_zeros(2, len(weights))
    events_at_once = max(_PAIRS_AT_ONCE // max(len(risk), 1), 1)
    for first in event.nonzero()[:, 0].split(events_at_once):
        comparable = (time > time[first, None]) | ((time == time[first, None]) & ~event)
        gap = risk[first, None] - risk
        credit = torch.where(gap.abs() <= _TIED, 0.5, (gap > 0).double()) * comparable
        agreeing += (weights @ credit.T * weights[:, first]).sum(dim=1)
        pairs += (weights @ comparable.double().T * weights[:, first]).sum(dim=1)
    return agreeing / pairs
