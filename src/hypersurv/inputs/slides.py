"""Standardising patches, and each bag's mean."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from hypersurv.core.errors import InputError
from hypersurv.core.patient import Patient
from hypersurv.inputs.base import Fitted, Memo, Scaler, inverse

_ROWS_AT_ONCE = 2048
# Large float64 copies, between the small results that are kept, fragment the heap: memory would
# grow by one copy for each patient.
_VALUES_AT_ONCE = 2**13
_MOMENTS = Memo()


def bag_moments(patient: Patient) -> Tensor:
    """The ``(2, width)`` means of a bag's features and of their squares, read in parts."""
    bag = patient.slides
    assert bag is not None

    def compute() -> Tensor:
        total = torch.zeros(2, bag.shape[1], dtype=torch.float64)
        for start in range(0, patient.patches, _ROWS_AT_ONCE):
            block = torch.as_tensor(bag[start : start + _ROWS_AT_ONCE]).detach().cpu()
            for rows in block.split(max(_VALUES_AT_ONCE // bag.shape[1], 1)):
                total[0] += (rows := rows.double()).sum(dim=0)
                total[1] += rows.square().sum(dim=0)
        if not total.isfinite().all():
            raise InputError(f"Patient {patient.id}: the slide features hold NaN or infinity.")
        return total.div_(patient.patches)

    return _MOMENTS.get(bag, None, compute)


class SlideInputs(Fitted):
    """The training patches' mean and inverse spread, and a scaler for bags' means."""

    mean: Tensor
    scale: Tensor
    pooled: Scaler

    @classmethod
    def fit(cls, patients: Sequence[Patient], cohort: Tensor, cohorts: int) -> Self:
        """From patients with slides, each of whom counts alike."""
        moments = [bag_moments(patient) for patient in patients]
        for patient, own in zip(patients, moments, strict=True):
            check_width(patient, "slide", own.shape[1], moments[0].shape[1])
        stacked = torch.stack(moments)
        mean, square = stacked.mean(dim=0)
        scale = inverse((square - mean**2).clamp_min(0).sqrt(), mean)
        return cls(
            mean=mean.float(), scale=scale, pooled=Scaler.fit(stacked[:, 0], cohort, cohorts)
        )


def check_width(patient: Patient, kind: str, width: int, expected: int) -> None:
    """Refuse features that cannot be from the training patients' encoder."""
    if width != expected:
        raise InputError(
            f"Patient {patient.id} has {kind} features of width {width}, but the model's have "
            f"width {expected}. They must all come from one encoder."
        )
