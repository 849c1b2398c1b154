"""A loss that is a sum of pieces, with only one piece's activations in memory at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class _Deliver(torch.autograd.Function):
    """A value whose gradients are already known. They reach the parameters in ``backward``."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, known: list[Tensor | None], *_: Tensor) -> Tensor:
        ctx.known = known
        return value.clone()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(None if inner is None else inner * outer for inner in ctx.known)


class PiecewiseLoss:
    """Differentiates each piece at once and frees its graph. The total then acts as any loss does.

    So optimisers, gradient accumulation, clipping and DDP see one ordinary backward pass.

    Args:
        parameters: The parameters to differentiate by.
        scale: The float16 loss scale, which keeps small gradients from vanishing.
    """

    def __init__(self, parameters: Sequence[Tensor], scale: float = 1.0) -> None:
        self._parameters, self._scale = parameters, scale
        self._gradients: list[Tensor | None] = [None] * len(parameters)
        self._value: Tensor | float = 0.0

    def add(self, piece: Tensor) -> None:
        """Count a piece in, and free its graph."""
        self._value = self._value + piece.detach()
        if not piece.requires_grad:
            return
        with torch.autocast(piece.device.type, enabled=False):
            found = torch.autograd.grad(piece * self._scale, self._parameters, allow_unused=True)
        for index, (old, new) in enumerate(zip(self._gradients, found, strict=True)):
            if new is not None:
                known = torch.zeros_like(self._parameters[index]) if old is None else old
                self._gradients[index] = known.add_(new, alpha=1 / self._scale)

    def total(self, last: Tensor, reach_all: bool) -> Tensor:
        """The sum, with a ``last`` piece that keeps its graph.

        ``reach_all`` gives unused parameters a zero gradient, without which DDP waits for ever.
        """
        known = self._gradients
        if not (reach_all or any(gradient is not None for gradient in known)):
            return last + self._value
        if reach_all:
            pairs = zip(known, self._parameters, strict=True)
            known = [p.new_zeros(()).expand_as(p) if g is None else g for g, p in pairs]
        value = torch.zeros_like(last) + self._value
        return torch.as_tensor(last + _Deliver.apply(value, known, *self._parameters))
