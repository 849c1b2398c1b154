"""The pieces that the fitted inputs share."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self, TypeVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

T = TypeVar("T")
_CLIP = 3.0


class Fitted(BaseModel):
    """A record whose ``model_dump()`` loads with ``weights_only=True``."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")


class Sparse(NamedTuple):
    """A vector of length ``size`` that is zero but at ``indices``."""

    indices: Tensor
    values: Tensor
    size: int


Blocks = dict[str, Tensor | Sparse]
"""A patient's features for the linear models, by kind. What the patient lacks is absent."""


class Scaler(Fitted):
    """Z-scores within each cohort, clipped at ±3. A missing value is the mean."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, values: Tensor, cohort: Tensor, cohorts: int) -> Self:
        """From ``(n, width)`` values and each row's cohort."""
        groups = [values[cohort == index].double() for index in range(cohorts)]
        mean = torch.stack([rows.nanmean(dim=0) for rows in groups])
        spread = [(x - m).square().nanmean(dim=0).sqrt() for x, m in zip(groups, mean, strict=True)]
        return cls(mean=mean.float(), scale=inverse(torch.stack(spread), mean))

    def __call__(self, values: Tensor, cohort: int) -> Tensor:
        scores = (values - self.mean[cohort]) * self.scale[cohort]
        return scores.nan_to_num(0).clamp(-_CLIP, _CLIP)


def inverse(spread: Tensor, mean: Tensor) -> Tensor:
    """``1 / spread``, or zero for a feature that is constant up to rounding or never seen."""
    return torch.where(spread > 1e-6 * mean.abs() + 1e-12, 1 / spread, 0).float()


class Memo:
    """Keeps what was computed from a tensor for as long as that tensor lives unchanged."""

    def __init__(self) -> None:
        self._kept = WeakIdKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()

    def get(self, source: object, key: Hashable, compute: Callable[[], T]) -> T:
        """The result for ``source``, computed again if ``key`` differs from last time."""
        if isinstance(source, Tensor):
            if source.is_inference():
                return compute()
            key = (key, source._version)
        known = self._kept.get(source)
        if known is None or known[0] != key:
            known = self._kept[source] = key, compute()
        result: T = known[1]
        return result
