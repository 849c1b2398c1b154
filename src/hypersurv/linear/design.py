"""Ridge models over blocks of features, with weights partly shared among cohorts.

Within a cohort each block is centred and scaled to a mean squared norm of 1, so its prior is the
variance of the log hazard ratio that it adds. A patient without a block gets nothing from it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator
from torch import Tensor

from hypersurv.functional.ridge import Vector
from hypersurv.preprocessing.base import Blocks, Fitted, Sparse, of_cohort


class Prior(NamedTuple):
    """The variance that a block adds, and the share of it that is common to all cohorts."""

    variance: float
    shared: float


class LinearModel(Fitted):
    """For each block, ``(cohorts, width)`` weights and ``(cohorts,)`` intercepts."""

    weights: dict[str, Tensor]
    intercepts: dict[str, Tensor]

    def put(self, name: str, cohort: int, cohorts: int, weights: Vector, mean: Vector) -> None:
        """Set one cohort's weights for a block, so that the block's ``mean`` scores zero."""
        self.weights.setdefault(name, torch.zeros(cohorts, len(weights)))
        self.intercepts.setdefault(name, torch.zeros(cohorts))
        self.weights[name][cohort] = torch.from_numpy(weights)
        self.intercepts[name][cohort] = -float(mean @ weights)

    def terms(self, blocks: Blocks, cohort: int) -> dict[str, float]:
        """What each of a patient's blocks adds to the log hazard ratio."""
        terms = {}
        for name, block in blocks.items():
            if name in self.weights:
                weights = of_cohort(self.weights[name], cohort)
                intercept = of_cohort(self.intercepts[name], cohort)
                if isinstance(block, Sparse):
                    weights, block = weights[block.indices], block.values
                terms[name] = float((weights * block).sum() + intercept)
        return terms

    def __call__(self, blocks: Blocks, cohort: int) -> float:
        return sum(self.terms(blocks, cohort).values())


class _Piece(NamedTuple):
    """One block in one cohort. Centring is left to the products, so that sparse stays sparse."""

    name: str
    cohort: int
    rows: NDArray[np.int64]
    matrix: Any
    mean: Vector
    scale: float
    mixture: list[tuple[slice, float]]

    def weights(self, free: Vector) -> Vector:
        return np.asarray(self.scale * sum(share * free[part] for part, share in self.mixture))


class Design(LinearOperator):
    """The map from standard normal weights to the training patients' scores."""

    def __init__(
        self, patients: Sequence[Blocks], cohort: Tensor, cohorts: int, priors: Mapping[str, Prior]
    ) -> None:
        self._cohorts, self._pieces, size = cohorts, [], 0
        for name, (variance, shared) in priors.items():
            has = np.array([name in blocks for blocks in patients])
            common = None
            for index in cohort[has].unique().tolist():
                rows = np.flatnonzero(has & (cohort.numpy() == index))
                matrix = stack_rows([patients[row][name] for row in rows.tolist()])
                width, mean = matrix.shape[1], np.asarray(matrix.mean(axis=0))
                spread = mean_square(matrix) - mean @ mean
                if cohorts > 1 and not common:
                    common, size = slice(size, size + width), size + width
                own, size = slice(size, size + width), size + width
                mixture = [(common, shared**0.5), (own, (1 - shared) ** 0.5)] if common else []
                scale = (variance / spread) ** 0.5 if spread > 1e-9 else 0.0
                piece = _Piece(name, index, rows, matrix, mean, scale, mixture or [(own, 1.0)])
                self._pieces.append(piece)
        super().__init__(np.float64, (len(patients), max(size, 1)))

    def _matvec(self, free: Vector) -> Vector:
        scores = np.zeros(self.shape[0])
        for piece in self._pieces:
            own = piece.matrix @ piece.weights(free)
            scores[piece.rows] += own - own.mean()
        return scores

    def _rmatvec(self, slope: Vector) -> Vector:
        free = np.zeros(self.shape[1])
        for piece in self._pieces:
            pull = piece.matrix.T @ (slope[piece.rows] - slope[piece.rows].mean())
            for part, share in piece.mixture:
                free[part] += piece.scale * share * pull
        return free

    def information(self, event: NDArray[np.bool_]) -> Vector:
        """About how much the events say of each direction of dense blocks, against the prior."""
        found = []
        for piece in self._pieces:
            centred = piece.scale * (piece.matrix - piece.mean)
            tall = len(centred) > centred.shape[1]  # The smaller product has the same eigenvalues.
            spectrum = np.linalg.eigvalsh(centred.T @ centred if tall else centred @ centred.T)
            found.append(event[piece.rows].mean() * spectrum.clip(min=0))
        return np.concatenate(found)

    def model(self, free: Vector, around: Mapping[str, Tensor] | None = None) -> LinearModel:
        """The model that these weights stand for, added to the blocks' prior means if given."""
        model = LinearModel(weights={}, intercepts={})
        for piece in self._pieces:
            weights = piece.weights(free)
            if around and piece.name in around:
                weights = weights + around[piece.name].numpy()
            model.put(piece.name, piece.cohort, self._cohorts, weights, piece.mean)
        return model


def mean_square(matrix: Any) -> float:
    """The mean squared norm of the rows of a dense or sparse matrix."""
    values = matrix.data if sparse.issparse(matrix) else matrix.ravel()
    return float(values @ values / matrix.shape[0])


def stack_rows(rows: Sequence[Any]) -> Any:
    """One block of many patients, as a dense or sparse float64 matrix."""
    if not isinstance(rows[0], Sparse):
        return np.stack([row.numpy() for row in rows], dtype=np.float64)
    starts = np.cumsum([0, *(len(row.indices) for row in rows)], dtype=np.int32)
    values = torch.cat([row.values for row in rows]).double().numpy()
    columns = torch.cat([row.indices for row in rows]).int().numpy()
    return sparse.csr_array((values, columns, starts), shape=(len(rows), rows[0].size))
