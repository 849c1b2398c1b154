"""The Boltzmann Semantic Score as a metric."""

from typing import Any

from torch import Tensor

from hypersurv.functional.bss import boltzmann_semantic_score, check_k, checked_pair
from hypersurv.metrics.whole_set import Identifiers, WholeSetMetric


class BoltzmannSemanticScore(WholeSetMetric):
    """:func:`~hypersurv.functional.boltzmann_semantic_score` over all updates and processes.

    Args:
        k: The number of neighbours.
        kwargs: The options of every torchmetrics ``Metric``.

    >>> import torch
    >>> metric, points = BoltzmannSemanticScore(k=2), torch.randn(8, 3)
    >>> metric.update(points, points, ids=torch.arange(8))
    >>> metric.compute()
    tensor(1.)
    """

    columns = ("observer", "reference")

    def __init__(self, k: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_k(k)
        self.k = k

    def update(self, observer: Tensor, reference: Tensor, ids: Identifiers = None) -> None:
        """Add a batch of patients.

        Args:
            observer: ``(n, width)`` embeddings to judge.
            reference: ``(n, d)`` embeddings of the same patients.
            ids: ``(n,)`` whole numbers or strings. With them, a repeated patient counts once.
        """
        self._keep(checked_pair(observer, reference), ids)

    def _score(self, *columns: Tensor) -> Tensor:
        observer, reference = (rows if len(rows) else rows.new_zeros(0, 1) for rows in columns)
        return boltzmann_semantic_score(observer, reference, self.k)
