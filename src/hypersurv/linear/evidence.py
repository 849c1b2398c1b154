"""Choosing a block's prior by the evidence for it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator
from torch import Tensor

from hypersurv.functional.ridge import Loss, ridge_fit
from hypersurv.linear.design import Design, Prior
from hypersurv.preprocessing.base import Blocks

# Each step up the ladder triples the variance, and must gain one unit of log evidence.
_LADDER = (1, 3, 9, 27)


def supported_prior(
    name: str,
    usual: Prior,
    patients: Sequence[Blocks],
    cohort: Tensor,
    loss: Loss,
    event: NDArray[np.bool_],
) -> Prior:
    """The ``usual`` prior of a dense block, widened as far as Laplace's approximation supports.

    Encoders differ widely, so no one variance suits all slides or extra modalities. ``loss`` holds
    the other blocks' scores as its offset.
    """
    design = Design(patients, cohort, int(cohort.max()) + 1, {name: usual})
    information, costs = design.information(event), []
    for step, factor in enumerate(_LADDER):
        widened: LinearOperator = factor**0.5 * design
        free = ridge_fit(widened, loss)
        misfit = loss(widened.matvec(free))[0] + free @ free / 2
        costs.append(misfit + np.log1p(factor * information).sum() / 2 + step)
    return usual._replace(variance=usual.variance * _LADDER[int(np.argmin(costs))])
