"""The Boltzmann Semantic Score, and a smooth form of it to train with."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from hypersurv.core.errors import InputError, warn
from hypersurv.functional.neighbours import distances, nearest


def boltzmann_semantic_score(
    observer: Tensor, reference: Tensor, k: int = 5, reduction: Literal["mean", "none"] = "mean"
) -> Tensor:
    """How much of the reference's neighbourhoods the observer keeps, from 0 to 1.

    For a query q, let ``r_1..r_k`` and ``o_1..o_k`` be its nearest other rows in the reference
    and the observer; ties go to the lower row. With ``f(i, j) = exp(−‖L_i − L_j‖ / √d)``,
    measured in the reference ``L``::

        kept = Σ f(r_n, q)                over the r_n that are among the o
        lost = Σ f(r_n, q) · f(r_n, o_n)  over the others
        B_q  = kept / (kept + lost)

    With fewer than ``k + 1`` rows the score is NaN, with a warning.

    Args:
        observer: ``(n, width)`` embeddings to judge, such as slides'.
        reference: ``(n, d)`` embeddings of the same patients, such as their reports'.
        k: The number of neighbours.
        reduction: ``"mean"`` for a scalar, or ``"none"`` for each ``B_q``.

    >>> points = torch.randn(20, 4)
    >>> float(boltzmann_semantic_score(2 * points, points, k=3))
    1.0
    """
    if reduction not in ("mean", "none"):
        raise InputError(f"reduction must be 'mean' or 'none', not {reduction!r}.")
    check_k(k)
    observer, reference = checked_pair(observer, reference)
    if len(reference) > k:
        scores = query_scores(nearest(observer, k), nearest(reference, k), reference, [k])[0]
    else:
        warn(f"BSS is NaN: k = {k} needs at least {k + 1} patients, and has {len(reference)}.")
        scores = reference.new_full((len(reference),), math.nan)
    scores = scores.mean() if reduction == "mean" else scores
    return scores.to(torch.promote_types(reference.dtype, torch.float32))


def check_k(k: int) -> None:
    """Refuse a number of neighbours that is not one."""
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be a positive whole number, not {k!r}.")


def checked_pair(observer: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Two finite matrices with a row per patient, cut from any autograd graph."""
    pair = {"observer": torch.as_tensor(observer), "reference": torch.as_tensor(reference)}
    for name, rows in pair.items():
        if rows.ndim != 2 or not rows.shape[1]:
            raise InputError(f"{name} must be (patients, width), not {tuple(rows.shape)}.")
        rows = pair[name] = rows.detach() if rows.is_floating_point() else rows.double()
        if len(rows) and not (rows.amin().isfinite() and rows.amax().isfinite()):
            row = int((~rows.isfinite()).any(dim=1).nonzero()[0])
            raise InputError(f"{name} holds NaN or infinite values, first in row {row}.")
    if len(observer) != len(reference):
        raise InputError(f"observer has {len(observer)} rows, but reference has {len(reference)}.")
    return pair["observer"], pair["reference"]


def query_scores(seen: Tensor, true: Tensor, reference: Tensor, ks: Sequence[int]) -> Tensor:
    """``B_q`` as ``(ks, n)``, from the observer's neighbours and the reference's, in log space."""
    root = math.sqrt(reference.shape[1])
    queries = torch.arange(len(reference), device=reference.device)[:, None]
    closeness = -distances(reference, queries, true) / root
    missed = closeness - distances(reference, true, seen) / root
    scores = []
    for k in ks:
        among, wanted = seen[:, :k].sort(dim=1).values, true[:, :k].contiguous()
        hit = among.gather(1, torch.searchsorted(among, wanted).clamp(max=k - 1)) == wanted
        kept = closeness[:, :k].masked_fill(~hit, -math.inf).logsumexp(dim=1)
        lost = missed[:, :k].masked_fill(hit, -math.inf).logsumexp(dim=1)
        scores.append((kept - lost).sigmoid())
    return torch.stack(scores)


def chance_scores(
    seen: Tensor,
    true: Tensor,
    reference: Tensor,
    ks: Sequence[int],
    groups: Tensor | None = None,
    shuffles: int = 10,
) -> Tensor:
    """The mean score for each k with the observer's rows shuffled, within ``groups`` if given."""
    generator = torch.Generator().manual_seed(0)
    groups = torch.zeros(len(seen)) if groups is None else groups.cpu()
    scores = []
    for _ in range(shuffles):
        order = torch.randperm(len(seen), generator=generator)
        donor = torch.empty_like(order)
        donor[groups.argsort(stable=True)] = order[groups[order].argsort(stable=True)]
        donor = donor.to(seen.device)
        scores.append(query_scores(donor.argsort()[seen[donor]], true, reference, ks).mean(dim=1))
    return torch.stack(scores).mean(dim=0)


def smooth_bss_loss(
    observer: Tensor, reference: Tensor, k: int = 5, temperature: float = 0.1
) -> Tensor:
    """A loss, differentiable in ``observer``, that tends to ``1 − BSS`` as it cools.

    Being among the observer's k nearest becomes a sigmoid of the distance to that set's edge, and
    its n-th neighbour becomes a softmax over the rows at nearly the n-th distance. Distances are
    relative to their mean, so the observer's scale does not matter. Memory grows as ``k·n²``.
    With fewer than ``k + 2`` rows there is nothing to choose, and the loss is zero.

    Args:
        observer: ``(n, width)`` embeddings to train.
        reference: ``(n, d)`` fixed embeddings of the same patients.
        k: The number of neighbours.
        temperature: The blur, as a share of the mean distance.
    """
    check_k(k)
    if not temperature > 0:
        raise InputError(f"temperature must be positive, not {temperature}.")
    reference = checked_pair(observer, reference)[1].double()
    if len(observer) < k + 2:
        return observer.sum() * 0
    true = nearest(reference, k)
    log_f = -torch.cdist(reference, reference) / math.sqrt(reference.shape[1])
    centred = observer.double() - observer.double().mean(dim=0)
    apart = torch.cdist(centred, centred, compute_mode="donot_use_mm_for_euclid_dist")
    itself = torch.eye(len(apart), dtype=torch.bool, device=apart.device)
    apart = (apart / (temperature * apart.mean().clamp_min(1e-12))).masked_fill(itself, 1e30)
    ranked = apart.topk(k + 1, largest=False).values
    inside = ranked[:, -2:].mean(dim=1, keepdim=True) - apart.gather(1, true)
    nth = (-(ranked[:, :k, None] - apart[:, None]).abs()).log_softmax(dim=-1)
    closeness = log_f.gather(1, true)
    kept = (closeness + F.logsigmoid(inside)).logsumexp(dim=1)
    lost = (closeness + F.logsigmoid(-inside) + (nth + log_f[true]).logsumexp(-1)).logsumexp(dim=1)
    loss = (lost - kept).sigmoid().mean()
    return loss.to(torch.promote_types(observer.dtype, torch.float32))
