"""A contract check for the authors of poolings."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hypersurv.core.randomness import seeded
from hypersurv.core.registry import POOLINGS
from hypersurv.core.tokens import Tokens
from hypersurv.nn.readout import ModalityPooling
from hypersurv.pooling.base import Pooling
from hypersurv.testing.experts import COUNTS, example_tokens
from hypersurv.testing.rules import jostle, require, require_gradients, run_rules, same


def check_pooling(
    pooling: str | type[Pooling], *, dim: int = 32, options: Mapping[str, Any] | None = None
) -> None:
    """Raise ``AssertionError``, naming each broken rule, unless the pooling keeps the contract.

    A pooling returns ``(B, d)``. A patient's result depends neither on padding nor on batch mates.
    The other modalities may be absent. Gradients are finite, and reach the input and every
    parameter. It runs under bfloat16 autocast.

    Args:
        pooling: A registered name, or a class.
        dim: The tokens' width.
        options: Keyword arguments for the pooling, as in the config's ``pooling_options``.

    Example:
        >>> check_pooling("guided")
    """
    rules = {
        "shape": _shape,
        "padding": _padding,
        "batch mates": _batch_mates,
        "absent modality": _absent_modality,
        "gradients": _gradients,
        "bfloat16": _bfloat16,
    }
    with seeded(None, 0):
        one = POOLINGS.build(pooling, dim, options=options or {})
        jostle(one)
        module = ModalityPooling([one] * 3).eval()
        bound = {name: partial(rule, copy.deepcopy(module), dim) for name, rule in rules.items()}
        run_rules(type(one).__name__, bound)


def _run(pooling: nn.Module, tokens: Tokens) -> Tensor:
    pooled: Tensor = pooling(tokens).pooled
    require(pooled.isfinite().all(), "not finite")
    return pooled


def _shape(pooling: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    _run(pooling, tokens)
    require(torch.equal(tokens.values, example_tokens(COUNTS, dim).values), "changed its input")


def _padding(pooling: nn.Module, dim: int) -> None:
    for own in COUNTS:
        padded = _run(pooling, example_tokens([own], dim, extra=5, fill=3.0))
        require(same(padded, _run(pooling, example_tokens([own], dim))), "padding changes it")


def _batch_mates(pooling: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    changed = tokens.with_values(torch.cat([tokens.values[:1], 1 - 2 * tokens.values[1:]]))
    unmoved = same(_run(pooling, tokens)[0], _run(pooling, changed)[0])
    require(unmoved, "a patient's result depends on the others in the batch")


def _absent_modality(pooling: nn.Module, dim: int) -> None:
    for counts in [(7, 0, 0)], [(7, 0, 0), (0, 4, 3)]:
        tokens = example_tokens(counts, dim)
        tokens.values.requires_grad_()
        (gradient,) = torch.autograd.grad(_run(pooling, tokens).square().sum(), tokens.values)
        require(gradient.isfinite().all(), "gradients are not finite")


def _gradients(pooling: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    tokens.values.requires_grad_()
    _run(pooling.train(), tokens).square().sum().backward()
    require_gradients({"the input": tokens.values} | dict(pooling.named_parameters()))


def _bfloat16(pooling: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    with torch.autocast("cpu", torch.bfloat16):
        _run(pooling, tokens.with_values(tokens.values.bfloat16()))
