"""Running a contract's rules, and naming those that are broken."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn


def run_rules(name: str, rules: Mapping[str, Callable[[], None]]) -> None:
    """Try every rule, and raise one ``AssertionError`` with a line for each that fails."""
    broken = []
    for rule, attempt in rules.items():
        try:
            attempt()
        except Exception as error:  # Whatever a plug-in raises is a finding.
            broken.append(f"{rule}: {error}")
    if broken:
        raise AssertionError("\n".join([f"{name} breaks the contract.", *broken]))


def require(holds: object, message: str) -> None:
    """Fail a rule unless something holds."""
    if not holds:
        raise AssertionError(message)


def same(first: Tensor, second: Tensor) -> bool:
    """Whether two results are equal up to rounding."""
    return torch.allclose(first, second, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def jostle(module: nn.Module) -> None:
    """Move every weight a little: a layer that starts at zero would hide what lies before it."""
    for parameter in module.parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))


def require_gradients(leaves: Mapping[str, Tensor]) -> None:
    """After a backward pass, every leaf that trains must have a finite gradient."""
    for name, leaf in leaves.items():
        if leaf.requires_grad:
            require(leaf.grad is not None, f"no gradient reaches {name}")
            require(leaf.grad is None or leaf.grad.isfinite().all(), f"{name}'s is not finite")
