"""Exact nearest neighbours, in blocks, with memory linear in the number of rows.

A float32 matrix product gives a lower bound on each squared distance, and so a few candidates
per row. Float64 differences then settle their order, with ties going to the lower row.
"""

import math

import torch
from torch import Tensor

_BLOCK = 1024
_SPARE_CANDIDATES = 3
_VALUES_AT_ONCE = 2**18


def distances(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Float64 Euclidean distances between pairs of rows.

    Args:
        points: ``(n, d)`` embeddings.
        first: Row numbers, of any shape.
        second: Row numbers that broadcast with ``first``, to the shape of the result.
    """
    first, second = torch.broadcast_tensors(first, second)
    step = max(_VALUES_AT_ONCE * (128 if points.is_cuda else 1) // points.shape[1], 1)
    found = torch.empty(first.shape, dtype=torch.float64, device=points.device)
    pieces = (x.reshape(-1).split(step) for x in (first, second, found))
    for i, j, out in zip(*pieces, strict=True):
        gaps = points.index_select(0, i).double().sub_(points.index_select(0, j))
        torch.linalg.vector_norm(gaps, dim=1, out=out)
    return found


@torch.no_grad()
def nearest(points: Tensor, k: int, groups: Tensor | None = None) -> Tensor:
    """The ``(n, k)`` nearest other rows to each row, nearest first.

    Args:
        points: ``(n, d)`` embeddings.
        k: The number of neighbours, under n.
        groups: ``(n,)`` whole numbers. Neighbours then come from other groups than the row's.
    """
    rows = torch.arange(len(points), device=points.device)
    with torch.autocast(points.device.type, enabled=False):
        bounds = _Bounds(points, groups)
        lower, candidates = bounds.smallest(min(k + _SPARE_CANDIDATES, len(points) - 1))
        candidates, order = candidates.sort(dim=1)
        exact = distances(points, rows[:, None], candidates)
        exact = exact.masked_fill(lower.gather(1, order).isinf(), math.inf)
        exact, order = exact.sort(dim=1, stable=True)
        found = candidates.gather(1, order[:, :k])
        reach = (exact[:, k - 1] / bounds.scale) ** 2
        unsure = rows[lower.amax(dim=1) <= reach]
        for block in unsure.split(64):
            within = bounds.between(block, slice(None)) <= reach[block, None]
            for row, close in zip(block, within, strict=True):
                rivals = rows[close]
                found[row] = rivals[distances(points, row, rivals).argsort(stable=True)[:k]]
    return found


def _rounds_products(device: torch.device) -> bool:
    """Whether float32 matrix products on ``device`` may run in TF32 or bfloat16."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    try:
        return backend.matmul.fp32_precision not in ("none", "ieee")
    except AttributeError:
        # PyTorch before 2.9 has only this getter. In later ones it raises on the newer settings.
        return torch.get_float32_matmul_precision() != "highest"


class _Bounds:
    """Lower bounds on squared distances, in units of ``scale``."""

    def __init__(self, points: Tensor, groups: Tensor | None) -> None:
        centre = sum(block.double().sum(dim=0) for block in points.split(256)) / len(points)
        self.scale = max(float(points.amax()) - float(points.amin()), 1e-300)
        # TF32 products would be too rough for the rounding margin below.
        dtype = torch.float64 if _rounds_products(points.device) else torch.float32
        self.centred = torch.empty_like(points, dtype=dtype)
        for source, target in zip(points.split(256), self.centred.split(256), strict=True):
            target.copy_((source - centre) / self.scale)
        margin = (8 + math.sqrt(points.shape[1])) * 2.0**-22
        self.squares = self.centred.norm(dim=1).square() * (1 - margin)
        self.rows = torch.arange(len(points), device=points.device)
        self.groups = groups

    def between(self, rows: slice | Tensor, columns: slice) -> Tensor:
        """The bounds of a block, infinite for pairs that cannot be neighbours."""
        block = torch.addmm(
            self.squares[columns], self.centred[rows], self.centred[columns].T, alpha=-2
        ).add_(self.squares[rows, None])
        if self.groups is not None:
            block.masked_fill_(self.groups[rows, None] == self.groups[columns], math.inf)
        elif isinstance(rows, Tensor):
            block.scatter_(1, rows[:, None], math.inf)
        elif rows == columns:
            block.fill_diagonal_(math.inf)
        return block

    def smallest(self, count: int) -> tuple[Tensor, Tensor]:
        """Each row's ``count`` smallest bounds and their columns. A block serves both its sides."""
        lower = self.squares.new_full((len(self.rows), count), math.inf)
        where = self.rows.new_zeros(lower.shape)

        def merge(block: Tensor, rows: slice, columns: slice) -> None:
            best, index = block.topk(min(count, block.shape[1]), largest=False, sorted=False)
            bounds = torch.cat([lower[rows], best], dim=1)
            candidates = torch.cat([where[rows], index + columns.start], dim=1)
            lower[rows], kept = bounds.topk(count, largest=False)
            where[rows] = candidates.gather(1, kept)

        side = _BLOCK * (8 if self.rows.is_cuda else 1)
        cuts = [slice(start, start + side) for start in range(0, len(self.rows), side)]
        for number, rows in enumerate(cuts):
            for columns in cuts[number:]:
                block = self.between(rows, columns)
                merge(block, rows, columns)
                if columns != rows:
                    merge(block.T.contiguous(), columns, rows)
        return lower, where
