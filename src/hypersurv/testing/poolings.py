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
from hypersurv.testing.rules import jostle, require, require_gradients, run_rules
from hypersurv.testing.tokens import COUNTS, example_tokens, require_finite_gradient, token_rules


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
        **token_rules(_run, first_patient=slice(1)),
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


def _absent_modality(pooling: nn.Module, dim: int) -> None:
    for counts in [(7, 0, 0)], [(7, 0, 0), (0, 4, 3)]:
        require_finite_gradient(_run, pooling, example_tokens(counts, dim))


def _gradients(pooling: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    tokens.values.requires_grad_()
    _run(pooling.train(), tokens).square().sum().backward()
    require_gradients({"the input": tokens.values} | dict(pooling.named_parameters()))


def _bfloat16(pooling: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    with torch.autocast("cpu", torch.bfloat16):
        _run(pooling, tokens.with_values(tokens.values.bfloat16()))
