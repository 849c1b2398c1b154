"""The Boltzmann Semantic Score, its chance level, and a smooth form of it to train with."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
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
    if _has_neighbours(reference, k):
        scores = query_scores(nearest(observer, k), nearest(reference, k), reference, [k])[0]
    else:
        scores = reference.new_full((len(reference),), math.nan)
    scores = scores.mean() if reduction == "mean" else scores
    return scores.to(torch.promote_types(reference.dtype, torch.float32))


def bss_chance(
    observer: Tensor,
    reference: Tensor,
    k: int = 5,
    groups: Tensor | Sequence[str | int] | None = None,
    shuffles: int = 10,
) -> Tensor:
    """The chance level of BSS: its mean when the observer's rows are dealt to other patients.

    The shuffles are seeded, and leave the global random state alone. With fewer than ``k + 1``
    rows the level is NaN, with a warning.

    Args:
        observer: ``(n, width)`` embeddings to judge.
        reference: ``(n, d)`` embeddings of the same patients.
        k: The number of neighbours.
        groups: ``(n,)`` labels, text or numbers, such as hospitals. Rows then stay in their
            group, which gives the score of an observer that knows only the group.
        shuffles: The number of shuffles to average.

    Returns:
        A scalar.

    >>> points = torch.randn(200, 4)
    >>> bool(bss_chance(points, points) < 0.1)
    True
    """
    check_k(k)
    check_k(shuffles, "shuffles")
    observer, reference = checked_pair(observer, reference)
    codes = None if groups is None else _group_codes(groups, len(reference))
    if _has_neighbours(reference, k):
        neighbours = nearest(observer, k), nearest(reference, k)
        level = chance_scores(*neighbours, reference, [k], codes, shuffles)[0]
    else:
        level = reference.new_tensor(math.nan)
    return level.to(torch.promote_types(reference.dtype, torch.float32))


def _has_neighbours(rows: Tensor, k: int) -> bool:
    if len(rows) <= k:
        warn(f"BSS is NaN: k = {k} needs at least {k + 1} patients, and has {len(rows)}.")
    return len(rows) > k


def _group_codes(groups: Any, count: int) -> Tensor:
    """Labels as whole numbers, in the order of their first rows."""
    labels = np.asarray(groups.cpu() if isinstance(groups, Tensor) else groups, dtype=object)
    if labels.shape != (count,):
        raise InputError(f"groups must be {count} labels, one for each row, not {labels.shape}.")
    code_of: dict[Any, int] = {}
    for row, label in enumerate(labels):
        is_number = isinstance(label, Real) and not math.isnan(label)
        if not (is_number or isinstance(label, str)):
            raise InputError(f"groups has {label!r} in row {row}. Give every patient a label.")
        code_of.setdefault(label, len(code_of))
    return torch.tensor([code_of[label] for label in labels])


def check_k(k: int, name: str = "k") -> None:
    """Refuse a count ``k``, called ``name`` in the message, unless it is a positive integer."""
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise InputError(f"{name} must be a positive whole number, not {k!r}.")


def checked_pair(observer: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """``(n, width)`` and ``(n, d)`` embeddings as finite tensors, cut from any autograd graph."""
    observer = _checked_matrix(observer, "observer")
    reference = _checked_matrix(reference, "reference")
    if len(observer) != len(reference):
        raise InputError(f"observer has {len(observer)} rows, but reference has {len(reference)}.")
    return observer, reference


def _checked_matrix(given: Any, name: str) -> Tensor:
    try:
        is_data_frame = hasattr(given, "to_numpy")
        rows = torch.as_tensor(np.array(given, dtype=float) if is_data_frame else given)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold only numbers, a row for each patient ({error}). "
            "Leave out any column of identifiers."
        ) from error
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(f"{name} must be (patients, width), not {tuple(rows.shape)}.")
    rows = rows.detach() if rows.is_floating_point() else rows.double()
    if len(rows) and not (rows.amin().isfinite() and rows.amax().isfinite()):
        row = int((~rows.isfinite()).any(dim=1).nonzero()[0])
        raise InputError(f"{name} holds NaN or infinite values, first in row {row}.")
    return rows


def query_scores(seen: Tensor, true: Tensor, reference: Tensor, ks: Sequence[int]) -> Tensor:
    """Each query's ``B_q``, computed in log space.

    Args:
        seen: ``(..., n, max(ks))`` each row's neighbours in the observer, nearest first.
        true: The same in the reference.
        reference: ``(n, d)`` the reference's embeddings.
        ks: Numbers of neighbours.

    Returns:
        ``(len(ks), ..., n)`` scores.
    """
    root = math.sqrt(reference.shape[1])
    queries = torch.arange(len(reference), device=reference.device)[:, None]
    log_if_kept = -distances(reference, queries, true) / root
    log_if_lost = log_if_kept - distances(reference, true, seen) / root
    scores = []
    for k in ks:
        observed = seen[..., :k].sort(dim=-1).values
        wanted = true[..., :k].contiguous()
        place = torch.searchsorted(observed, wanted).clamp(max=k - 1)
        hit = observed.gather(-1, place) == wanted
        kept = log_if_kept[..., :k].masked_fill(~hit, -math.inf).logsumexp(dim=-1)
        lost = log_if_lost[..., :k].masked_fill(hit, -math.inf).logsumexp(dim=-1)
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
    """The ``(len(ks),)`` mean scores with the observer's rows shuffled.

    Args:
        seen: ``(n, max(ks))`` each row's neighbours in the observer, nearest first.
        true: The same in the reference.
        reference: ``(n, d)`` the reference's embeddings.
        ks: Numbers of neighbours.
        groups: ``(n,)`` whole numbers. Rows are shuffled only among equal ones.
        shuffles: The number of shuffles to average.
    """
    generator = torch.Generator().manual_seed(0)
    groups = torch.zeros(len(seen)) if groups is None else groups.cpu()
    by_group = groups.argsort(stable=True)
    scores = []
    for _ in range(shuffles):
        order = torch.randperm(len(seen), generator=generator)
        donor = torch.empty_like(order)
        donor[by_group] = order[groups[order].argsort(stable=True)]
        donor = donor.to(seen.device)
        recipient = donor.argsort()
        shuffled = recipient[seen[donor]]
        scores.append(query_scores(shuffled, true, reference, ks).mean(dim=1))
    return torch.stack(scores).mean(dim=0)


def smooth_bss_loss(
    observer: Tensor,
    reference: Tensor,
    k: int = 5,
    temperature: float = 0.1,
    groups: Tensor | Sequence[str | int] | None = None,
) -> Tensor:
    """A loss, differentiable in ``observer``, that tends to ``1 − BSS`` as it cools.

    Being among the observer's k nearest becomes a sigmoid of the distance to that set's edge, and
    its n-th neighbour becomes a softmax over the rows at nearly the n-th distance. Distances are
    relative to their mean, so the observer's scale does not matter. Memory grows as ``k·n²``.
    A row with no more than k others to choose from is left out; if all are, the loss is zero.

    Args:
        observer: ``(n, width)`` embeddings to train.
        reference: ``(n, d)`` fixed embeddings of the same patients.
        k: The number of neighbours.
        temperature: The blur, as a share of the mean distance.
        groups: ``(n,)`` labels, such as hospitals. Neighbours then come from other groups, so
            that nothing is gained by learning the group.

    Returns:
        A scalar.
    """
    check_k(k)
    if not temperature > 0:
        raise InputError(f"temperature must be positive, not {temperature}.")
    reference = checked_pair(observer, reference)[1].double()
    codes = torch.arange(len(observer)) if groups is None else _group_codes(groups, len(observer))
    barred = (codes[:, None] == codes).to(observer.device)
    queries = (~barred).sum(dim=1) > k
    if not queries.any():
        return observer.sum() * 0
    log_f = -torch.cdist(reference, reference) / math.sqrt(reference.shape[1])
    closeness = log_f.masked_fill(barred, -math.inf)
    wanted = closeness.argsort(dim=1, descending=True, stable=True)[:, :k]

    centred = observer.double() - observer.double().mean(dim=0)
    apart = torch.cdist(centred, centred, compute_mode="donot_use_mm_for_euclid_dist")
    apart = apart / (temperature * apart.mean().clamp_min(1e-12))
    apart = apart.masked_fill(barred, 1e30)

    ranked = apart.topk(k + 1, largest=False).values
    edge = ranked[:, -2:].mean(dim=1, keepdim=True)
    depth_inside = edge - apart.gather(1, wanted)
    from_nth = (ranked[:, :k, None] - apart[:, None]).abs()
    log_is_nth = (-from_nth).log_softmax(dim=-1)

    log_if_kept = log_f.gather(1, wanted)
    log_if_lost = log_if_kept + (log_is_nth + log_f[wanted]).logsumexp(dim=-1)
    kept = (log_if_kept + F.logsigmoid(depth_inside)).logsumexp(dim=1)
    lost = (log_if_lost + F.logsigmoid(-depth_inside)).logsumexp(dim=1)
    loss = (lost - kept)[queries].sigmoid().mean()
    return loss.to(torch.promote_types(observer.dtype, torch.float32))
