"""What routed experts need from strategies and gradients."""

from collections.abc import Iterable

import lightning as L
import torch
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import Tensor

from hypersurv.core.errors import InputError


def check_trainer(trainer: L.Trainer) -> None:
    """Refuse the strategies and precisions that would hang or give wrong numbers."""
    strategy = trainer.strategy
    supported = isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
    if not supported or isinstance(strategy, DeepSpeedStrategy) or "XLA" in type(strategy).__name__:
        raise InputError(
            f"{type(strategy).__name__} is not supported: it needs every device to run the same "
            "experts in the same order. Use one device, 'ddp' or 'ddp_spawn'."
        )
    if strategy.root_device.type == "mps":
        raise InputError(
            "Apple's MPS lacks the float64 that the cones need. Use accelerator='cpu'."
        )
    if trainer.precision in ("bf16-true", "16-true"):
        raise InputError(
            f"The precision {trainer.precision!r} would round weights, times and risks. "
            "Use 'bf16-mixed' or '16-mixed'."
        )


def forget_zero_gradients(parameters: Iterable[Tensor]) -> None:
    """Make all-zero gradients ``None``, so that idle experts neither decay nor drift."""
    pairs = [(p, p.grad) for p in parameters if p.grad is not None and p.numel()]
    if pairs:
        moved = torch.stack([gradient.any() for _, gradient in pairs]).tolist()
        for (parameter, _), used in zip(pairs, moved, strict=True):
            if not used:
                parameter.grad = None
