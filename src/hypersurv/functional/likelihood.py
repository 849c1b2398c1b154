"""The likelihood of censored outcomes under discrete hazards."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hypersurv.core.errors import InputError


def survival_nll(logits: Tensor, bins: Tensor, event: Tensor, alpha: float = 0.0) -> Tensor:
    """The mean negative log-likelihood of discrete hazards ``h_j = sigmoid(logits_j)``.

    With ``S_j = Π_{i≤j} (1 − h_i)``, an event in bin y costs ``−log S_{y−1} − log h_y``, and a
    censoring costs ``−(1 − alpha) log S_y``.

    Args:
        logits: ``(n, bins)`` hazard logits.
        bins: ``(n,)`` the bin of each patient's time.
        event: ``(n,)`` true when the event was observed.
        alpha: How much less a censored patient counts.

    >>> survival_nll(torch.zeros(1, 4), torch.tensor([1]), torch.tensor([True]))
    tensor(1.3863)
    """
    if logits.ndim != 2 or not bins.shape == event.shape == logits.shape[:1]:
        shapes = ", ".join(str(tuple(x.shape)) for x in (logits, bins, event))
        raise InputError(f"logits, bins and event must be (n, bins), (n,) and (n,), not {shapes}.")
    if ((bins < 0) | (bins >= logits.shape[1])).any():
        raise InputError(f"bins must lie between 0 and {logits.shape[1] - 1}.")
    return patient_nll(logits, bins.long(), as_flags(event), alpha).mean()


def patient_nll(logits: Tensor, bins: Tensor, event: Tensor, alpha: float) -> Tensor:
    """Each patient's term of :func:`survival_nll`. ``logits`` may have leading dimensions."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    after = torch.arange(logits.shape[-1], device=logits.device) - bins[:, None]
    died = (after == 0) & event[:, None]
    costs = -F.logsigmoid(torch.where(died, logits, -logits))
    total = costs.masked_fill(after > 0, 0).sum(dim=-1)
    return torch.where(event, total, (1 - alpha) * total)


def as_flags(event: Tensor) -> Tensor:
    """Events as booleans. Any coding but 0 and 1 is refused, since it could mean either."""
    if event.dtype != torch.bool and ((event != 0) & (event != 1)).any():
        raise InputError("event must be true or 1 when the event was observed, else false or 0.")
    return event.bool()


def life_table_logits(bins: Tensor, event: Tensor, count: int) -> Tensor:
    """The hazard logits that fit a cohort best when nothing is known of its patients."""
    deaths = torch.bincount(bins[event], minlength=count)
    at_risk = torch.bincount(bins, minlength=count).flip(0).cumsum(0).flip(0)
    return ((deaths + 0.5) / (at_risk + 1)).logit()
