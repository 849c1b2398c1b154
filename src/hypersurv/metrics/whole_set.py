"""What metrics of a whole set of patients share: keep every row, and count each patient once."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics import Metric

from hypersurv.core.errors import InputError, listing

# A repeat was computed in another batch, so it may differ by rounding, in bfloat16 too.
_REPEAT_TOLERANCE = 0.02


def gather_objects(value: Any, group: Any = None) -> list[Any]:
    """``value`` from every process, in rank order."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, value, group)
    return gathered


def _gather_rows(rows: Tensor, group: Any = None) -> list[Tensor]:
    """Unlike torchmetrics' gather, this allows a process with no rows and so no known width."""
    found = [part.to(rows.device) for part in gather_objects(rows.cpu(), group) if len(part)]
    return found or [rows]


def once_each(ids: Tensor, computed: Sequence[Tensor], given: Sequence[Tensor] = ()) -> Tensor:
    """The first row of each id, in id order.

    A repeat must equal its first in the ``given`` columns, and nearly so in the ``computed`` ones.
    """
    distinct, group = ids.unique(return_inverse=True)
    rows = torch.arange(len(ids), device=ids.device)
    first = torch.full_like(distinct, len(ids)).scatter_reduce(0, group, rows, "amin")
    repeats = rows[first[group] != rows]
    tolerances = [_REPEAT_TOLERANCE] * len(computed) + [0.0] * len(given)
    for column, tolerance in zip([*computed, *given], tolerances, strict=True):
        if len(repeats):
            values = column.reshape(len(ids), -1).double()
            gap = (values[repeats] - values[first[group[repeats]]]).norm(dim=1)
            spread = (values - values.mean(dim=0)).norm(dim=1).mean()
            rounding = 1e-3 * values[repeats].norm(dim=1)
            if (differs := gap > tolerance * (spread + rounding)).any():
                raise InputError(
                    f"The ids {listing(ids[repeats[differs]].unique().tolist())} came more than "
                    "once with different data. Give each patient an id of their own."
                )
    return first


class WholeSetMetric(Metric):
    """Keeps the ``columns`` of every update, and scores them all together."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    columns: tuple[str, ...]
    """The states. The first is a model's output, and the others are data."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dist_sync_fn": _gather_rows, **kwargs})
        for name in (*self.columns, "ids"):
            self.add_state(name, default=[], dist_reduce_fx="cat")

    def _score(self, *columns: Tensor) -> Tensor:
        raise NotImplementedError

    def _keep(self, columns: Sequence[Tensor], ids: Tensor | None) -> None:
        ids = torch.zeros(0, dtype=torch.int64) if ids is None else torch.as_tensor(ids)
        if ids.is_floating_point() or ids.ndim != 1 or len(ids) not in (0, len(columns[0])):
            raise InputError(f"ids must be {len(columns[0])} whole numbers, one for each row.")
        for name, rows in zip(self.columns, columns, strict=True):
            kept = getattr(self, name)
            if kept and kept[0].shape[1:] != rows.shape[1:]:
                raise InputError(f"{name} had width {kept[0].shape[1]}, and now {rows.shape[1]}.")
        for name, rows in zip((*self.columns, "ids"), (*columns, ids.long()), strict=True):
            getattr(self, name).append(rows.to(columns[0].device, copy=True))

    def _score_rows(self, states: Sequence[Tensor | list[Tensor]]) -> Tensor:
        *columns, ids = (
            state if isinstance(state, Tensor) else torch.cat(state or [torch.zeros(0)])
            for state in states
        )
        if len(ids) not in (0, len(columns[0])):
            raise InputError("Pass ids with every update, or with none.")
        if len(ids):
            rows = once_each(ids, columns[:1], columns[1:])
            columns = [column[rows] for column in columns]
        return self._score(*columns)

    def compute(self) -> Tensor:
        """The score of every patient since the last reset, over all processes."""
        return self._score_rows([getattr(self, name) for name in (*self.columns, "ids")])

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Add a batch, and score it alone. That is not the whole set's score: prefer ``update``."""
        self.update(*args, **kwargs)
        score = self._score_rows([getattr(self, name)[-1] for name in (*self.columns, "ids")])
        self._forward_cache = score  # type: ignore[assignment]
        return score

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value or several, by default the current one. Returns a figure and axes."""
        return self._plot(val, ax)
