"""A contract check for the authors of experts."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hypersurv.core.randomness import seeded
from hypersurv.core.tokens import Modality, Tokens
from hypersurv.experts.base import Expert, make_expert
from hypersurv.testing.rules import jostle, require, require_gradients, run_rules, same

# Each patient's number of slide, gene and report tokens. The long bag passes the landmark count.
COUNTS = ((150, 4, 6), (7, 4, 3), (1, 2, 1))


def check_expert(
    expert: str | type[Expert], *, dim: int = 32, options: Mapping[str, Any] | None = None
) -> None:
    """Raise ``AssertionError``, naming each broken rule, unless the expert keeps the contract.

    An expert returns tokens of the shape it was given. A patient's result depends neither on
    padding nor on batch mates. Any modality may be absent. Gradients are finite, and reach the
    input and every parameter. It runs under bfloat16 autocast.

    Args:
        expert: A registered name, or a class.
        dim: The tokens' width.
        options: Keyword arguments for the expert, as in the config's ``expert_options``.

    Example:
        >>> check_expert("snn")
    """
    rules: dict[str, Callable[[nn.Module, int], None]] = {
        "shape": _shape,
        "padding": _padding,
        "batch mates": _batch_mates,
        "absent modality": _absent_modality,
        "gradients": _gradients,
        "bfloat16": _bfloat16,
    }
    with seeded(None, 0):
        module = make_expert(expert, dim, dict(options or {}))[0].eval()
        jostle(module)
        bound = {name: partial(rule, copy.deepcopy(module), dim) for name, rule in rules.items()}
        run_rules(type(module).__name__, bound)


def example_tokens(counts: Any, dim: int, extra: int = 0, fill: float = 0.0) -> Tokens:
    """Patients whose values follow from their counts alone, with ``extra`` padded places."""
    sizes = [most + extra if most else 0 for most in map(max, zip(*counts, strict=True))]
    modality = torch.tensor(list(Modality)).repeat_interleave(torch.tensor(sizes))
    place = torch.cat([torch.arange(size) for size in sizes])
    mask = place < torch.tensor(counts)[:, modality]
    values = torch.full((*mask.shape, dim), fill)
    coords = torch.full((*mask.shape, 2), torch.nan)
    for row, own in enumerate(counts):
        generator = torch.Generator().manual_seed(sum(own))
        values[row, mask[row]] = torch.randn(sum(own), dim, generator=generator)
        coords[row, : own[0]] = 1000 * torch.rand(own[0], 2, generator=generator)
    slide = torch.where(coords[..., 0].isnan(), -1, 0)
    return Tokens(values, mask, modality.expand_as(mask), coords=coords, slide=slide)


def _run(expert: nn.Module, tokens: Tokens) -> Tensor:
    """The real tokens' results, patient after patient."""
    result = expert(tokens)
    require(isinstance(result, Tokens), "forward must return Tokens; use tokens.with_values")
    require(result.values.shape == tokens.values.shape, "the values changed shape")
    require(torch.equal(result.mask, tokens.mask), "the mask changed")
    values: Tensor = result.values[tokens.mask]
    require(all(x.isfinite().all() for x in (values, *result.losses.values())), "not finite")
    return values


def _shape(expert: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    _run(expert, tokens)
    require(
        torch.equal(tokens.values, example_tokens(COUNTS, dim).values),
        "the input was changed in place",
    )


def _padding(expert: nn.Module, dim: int) -> None:
    for own in COUNTS:
        padded = _run(expert, example_tokens([own], dim, extra=5, fill=3.0))
        require(
            same(padded, _run(expert, example_tokens([own], dim))), "padding changes real tokens"
        )


def _batch_mates(expert: nn.Module, dim: int) -> None:
    tokens, count = example_tokens(COUNTS, dim), sum(COUNTS[0])
    changed = tokens.with_values(torch.cat([tokens.values[:1], 1 - 2 * tokens.values[1:]]))
    unmoved = same(_run(expert, tokens)[:count], _run(expert, changed)[:count])
    require(unmoved, "a patient's result depends on the others in the batch")


def _absent_modality(expert: nn.Module, dim: int) -> None:
    for kept in (0, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1):
        own = tuple(count * keep for count, keep in zip(COUNTS[1], kept, strict=True))
        for counts in [own], [own, COUNTS[0]]:
            tokens = example_tokens(counts, dim)
            tokens.values.requires_grad_()
            (gradient,) = torch.autograd.grad(_run(expert, tokens).square().sum(), tokens.values)
            require(gradient.isfinite().all(), "gradients are not finite")


def _gradients(expert: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    tokens.values.requires_grad_()
    result = expert.train()(tokens)
    values = result.values[tokens.mask]
    sum(result.losses.values(), (values * torch.randn_like(values)).sum()).sum().backward()
    require_gradients({"the input": tokens.values} | dict(expert.named_parameters()))


def _bfloat16(expert: nn.Module, dim: int) -> None:
    tokens = example_tokens(COUNTS, dim)
    with torch.autocast("cpu", torch.bfloat16):
        _run(expert, tokens)
        _run(expert, tokens.with_values(tokens.values.bfloat16()))
