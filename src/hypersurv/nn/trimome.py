"""The Tri-MoME layer: a gate that sends each micro-batch to one expert."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hypersurv.core.compiling import eager, eager_frame
from hypersurv.core.errors import InputError
from hypersurv.core.tokens import Modality, Tokens, with_one_real
from hypersurv.nn.gate import Gate


class Member(NamedTuple):
    """An expert of a layer, and whether it is to be given the extra modalities."""

    name: str
    expert: nn.Module
    fuses_extras: bool


class Routed(NamedTuple):
    """A layer's tokens, each row's expert, and the drift of the gate's centre."""

    tokens: Tokens
    choice: Tensor
    drift: Tensor


class TriMoME(nn.Module):
    """Runs the chosen expert alone. A straight-through factor gives the gate its gradient.

    Args:
        gate: Chooses among ``pool``.
        pool: The routed experts.
        shared: An expert that every row passes first.
    """

    def __init__(self, gate: Gate, pool: Sequence[Member], shared: Member | None = None) -> None:
        super().__init__()
        self.gate = gate
        self.experts = nn.ModuleList(member.expert for member in pool)
        self.shared = shared.expert if shared else None
        self.pool = [member.name for member in pool]
        self._shared_name = shared.name if shared else ""
        self._fuses_extras = {m.name: m.fuses_extras for m in (*pool, shared) if m}

    @eager_frame
    def forward(self, tokens: Tokens) -> Routed:
        if self.shared is not None:
            output = self._run(self._shared_name, self.shared, tokens)
            tokens = _merge(tokens, [output], None)
        logits, drift = self.gate(tokens)
        chance, choice, order, groups = _dispatch(tokens, logits)
        outputs = []
        for route, group in groups:
            outputs.append(self._run(self.pool[route], self.experts[route], group))
        return Routed(_merge(tokens, outputs, order, chance), choice, drift)

    @eager_frame
    def _run(self, name: str, expert: nn.Module, tokens: Tokens) -> Tokens:
        given = _offered(tokens, self._fuses_extras[name])
        output = given if given.mask.shape[1] == 0 else expert(given)
        return _completed(name, output, tokens)


@eager
def _offered(tokens: Tokens, fuses_extras: bool) -> Tokens:
    """The tokens that an expert knows, without the losses of those before it."""
    tokens = replace(tokens, losses={})
    if fuses_extras or len(tokens.sizes) == len(Modality):
        return tokens
    known = tokens.first(len(Modality))
    return replace(known, mask=with_one_real(known.mask))


@eager
def _completed(name: str, output: Any, tokens: Tokens) -> Tokens:
    """An expert's output, with the tokens that passed it by."""
    if not isinstance(output, Tokens):
        raise InputError(
            f"The expert {name!r} must return tokens.with_values(...), "
            f"not a {type(output).__name__}."
        )
    values = output.values.to(tokens.values.dtype)
    if values.shape[1] < tokens.values.shape[1]:
        values = torch.cat([values, tokens.values[:, values.shape[1] :]], dim=1)
    return replace(tokens, values=values, losses=output.losses)


@eager
def _dispatch(
    tokens: Tokens, logits: Tensor
) -> tuple[Tensor, Tensor, Tensor | None, list[tuple[int, Tokens]]]:
    """Each row's chance and choice, the rows in the order of the experts, and each one's group."""
    chance, choice = logits.softmax(dim=-1).max(dim=-1)
    routes = choice.tolist() if logits.shape[1] > 1 else [0]  # The layer's one wait.
    used = sorted(set(routes))
    if len(used) == 1:
        return chance, choice, None, [(used[0], tokens)]
    order = choice.argsort(stable=True)
    groups = order.split([routes.count(route) for route in used])
    return chance, choice, order, [(r, tokens.rows(x)) for r, x in zip(used, groups, strict=True)]


@eager
def _merge(
    tokens: Tokens, outputs: Sequence[Tokens], order: Tensor | None, chance: Tensor | None = None
) -> Tokens:
    """The groups' outputs as one batch again, with their losses added to the earlier ones."""
    inverse = None if order is None else order.argsort()

    def joined(pieces: list[Tensor]) -> Tensor:
        return pieces[0] if inverse is None else torch.cat(pieces).index_select(0, inverse)

    fused = joined([output.values for output in outputs])
    if tokens.padded:
        fused = torch.where(tokens.mask[..., None], fused, 0)
    if chance is not None and chance.requires_grad:
        fused = _StraightThrough.apply(fused, tokens.values, chance)
    losses = dict(tokens.losses)
    for name in sorted({name for output in outputs for name in output.losses}):
        blanks = [torch.zeros(len(x.values), device=fused.device) for x in outputs]
        own = [x.losses.get(name, blank) for x, blank in zip(outputs, blanks, strict=True)]
        losses[name] = losses.get(name, 0) + joined(own)
    return replace(tokens, values=fused, losses=losses)


class _StraightThrough(torch.autograd.Function):
    """The identity on ``fused``. The gate's chance learns whether more of the change would help."""

    @staticmethod
    def forward(ctx: Any, fused: Tensor, before: Tensor, chance: Tensor) -> Tensor:
        ctx.save_for_backward(fused, before)  # The layers on either side keep these anyway.
        return fused.detach()

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, Tensor]:
        fused, before = ctx.saved_tensors
        return slope, None, (fused - before).mul_(slope).sum(dim=(1, 2), dtype=torch.float32)
