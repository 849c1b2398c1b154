"""What a training step needs of the other processes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hypersurv.core.processes import gather_objects, processes


def whole_batch(columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The columns over all processes. Gradients reach this one's rows.

    DDP averages the processes' gradients, and each has those of its own rows alone. So they are
    multiplied by the number of processes.
    """
    count = processes()
    if count == 1:
        return dict(columns)
    parts = gather_objects({name: values.detach().cpu() for name, values in columns.items()})
    joined = {}
    for name, own in columns.items():
        pieces = [part[name].to(own.device) for part in parts]
        pieces[dist.get_rank()] = (
            own + (count - 1) * (own - own.detach()) if own.requires_grad else own
        )
        joined[name] = torch.cat(pieces)
    return joined


def summed(running: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Sums over all processes, of which some may have run no model in this step."""
    if processes() == 1:
        return dict(running)
    parts = gather_objects({name: values.cpu() for name, values in running.items()})
    names = sorted({name for part in parts for name in part})
    return {n: torch.stack([part[n] for part in parts if n in part]).sum(dim=0) for n in names}


def reaching(values: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """The values, whose gradient gives every parameter at least a zero. DDP waits for them all."""
    return torch.as_tensor(_Reaching.apply(values, *parameters))


class _Reaching(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, *parameters: Tensor) -> Tensor:
        ctx.parameters = parameters
        return values.clone()

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, ...]:
        return slope, *(torch.zeros_like(parameter) for parameter in ctx.parameters)
