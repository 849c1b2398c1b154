"""Harrell's C-index as a metric."""

from torch import Tensor

from hypersurv.functional.concordance import checked_outcomes, concordance_index
from hypersurv.metrics.whole_set import Identifiers, WholeSetMetric


class ConcordanceIndex(WholeSetMetric):
    """:func:`~hypersurv.functional.concordance_index` over all updates and processes.

    Args:
        kwargs: The options of every torchmetrics ``Metric``.

    >>> import torch
    >>> metric = ConcordanceIndex()
    >>> metric.update(torch.tensor([2.0, 1.0]), torch.tensor([5, 9]), torch.tensor([True, False]))
    >>> float(metric.compute())
    1.0
    """

    columns = ("risk", "time", "event")

    def update(self, risk: Tensor, time: Tensor, event: Tensor, ids: Identifiers = None) -> None:
        """Add a batch of patients.

        Args:
            risk: ``(n,)`` higher for shorter survival.
            time: ``(n,)`` time to the event or to censoring.
            event: ``(n,)`` true when the event was observed.
            ids: ``(n,)`` whole numbers or strings. With them, a repeated patient counts once.
        """
        self._keep(checked_outcomes(risk, time, event), ids)

    def _score(self, *columns: Tensor) -> Tensor:
        return concordance_index(*columns)
