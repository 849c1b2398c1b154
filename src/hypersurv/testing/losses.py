"""A contract check for the authors of survival losses."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hypersurv.core.config import HyperSurvConfig
from hypersurv.losses.base import SurvivalLoss
from hypersurv.testing.rules import require, run_rules, same

_PATIENTS, _BINS = 16, 4


def check_loss(
    loss: str | Callable[..., Tensor], *, options: Mapping[str, Any] | None = None
) -> None:
    """Raise ``AssertionError``, naming each broken rule, unless the loss keeps the contract.

    A loss is finite, with finite gradients, also without any event and with tied times. It does
    not depend on the patients' order, and is lower when those who die first have the higher risk.

    Args:
        loss: A registered name, or a function.
        options: Keyword arguments for the loss, as in the config's ``loss_options``.

    Example:
        >>> check_loss("cox")
    """
    bound = SurvivalLoss(loss, HyperSurvConfig(loss_options=dict(options or {})))
    time = torch.arange(1, _PATIENTS + 1, dtype=torch.float64)
    event = torch.arange(_PATIENTS) % 4 != 3
    rules = {
        "gradients": partial(_gradients, bound, time, event),
        "no event": partial(_gradients, bound, time, torch.zeros_like(event)),
        "tied times": partial(_gradients, bound, torch.ones_like(time), event),
        "order": partial(_order, bound, time, event),
        "direction": partial(_direction, bound, time, event),
    }
    run_rules(bound.name, rules)


def _value(loss: SurvivalLoss, risk: Tensor, time: Tensor, event: Tensor) -> Tensor:
    bins = ((time - 1) * _BINS // _PATIENTS).long()
    columns = {"risk": risk, "logits": risk[:, None].expand(-1, _BINS) - 1, "bins": bins}
    outcomes = {"time": time, "event": event, "cohort": torch.zeros_like(bins)}
    return loss(columns | outcomes).mean()


def _falling() -> Tensor:
    return torch.linspace(1, -1, _PATIENTS)


def _gradients(loss: SurvivalLoss, time: Tensor, event: Tensor) -> None:
    risk = _falling().requires_grad_()
    value = _value(loss, risk, time, event)
    require(value.isfinite(), "the loss is not finite")
    require(value.requires_grad, "the loss is cut off from the graph")
    require(torch.autograd.grad(value, risk)[0].isfinite().all(), "gradients are not finite")


def _order(loss: SurvivalLoss, time: Tensor, event: Tensor) -> None:
    order = torch.randperm(_PATIENTS, generator=torch.Generator().manual_seed(0))
    shuffled = _value(loss, _falling()[order], time[order], event[order])
    require(same(shuffled, _value(loss, _falling(), time, event)), "it depends on the order")


def _direction(loss: SurvivalLoss, time: Tensor, event: Tensor) -> None:
    right, wrong = (_value(loss, sign * _falling(), time, event) for sign in (1, -1))
    require(right < wrong, "it does not prefer a higher risk for those who die first")
