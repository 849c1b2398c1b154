"""Extra modalities: rows of numbers, aligned by column name where they have names."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from hypersurv.core.errors import InputError, listing
from hypersurv.core.patient import Patient
from hypersurv.preprocessing.base import Fitted, Scaler, inverse
from hypersurv.preprocessing.slides import check_width


class ExtraInputs(Fitted):
    """One extra modality's columns, its rows' mean and inverse spread, and a scaler for means."""

    name: str
    columns: tuple[str, ...]
    mean: Tensor
    scale: Tensor
    pooled: Scaler

    @classmethod
    def fit(cls, name: str, patients: Sequence[Patient], cohort: Tensor, cohorts: int) -> Self:
        """From the patients who have it, each of whom counts alike."""
        columns, moments = _columns(patients[0], name), []
        for patient in patients:
            rows = _aligned(patient, name, columns).detach().double()
            moments.append(torch.stack([rows.nanmean(dim=0), rows.square().nanmean(dim=0)]))
            check_width(patient, name, rows.shape[1], moments[0].shape[1])
        stacked = torch.stack(moments)
        mean, square = stacked.nanmean(dim=0)
        return cls(
            name=name,
            columns=columns,
            mean=mean.nan_to_num(0).float(),
            scale=inverse((square - mean**2).clamp_min(0).sqrt(), mean),
            pooled=Scaler.fit(stacked[:, 0], cohort, cohorts),
        )

    def align(self, patient: Patient) -> Tensor:
        """A patient's ``(n, width)`` rows in the training patients' columns."""
        rows = _aligned(patient, self.name, self.columns)
        check_width(patient, self.name, rows.shape[1], len(self.mean))
        return rows

    def encode(self, patient: Patient) -> Tensor:
        """Those rows standardised. A missing value is the mean."""
        return ((self.align(patient) - self.mean) * self.scale).nan_to_num(0)

    def block(self, patient: Patient, cohort: int) -> Tensor:
        """The linear models' features: the rows' mean, scaled within the cohort."""
        return self.pooled(self.align(patient).detach().nanmean(dim=0), cohort)


def _columns(patient: Patient, name: str) -> tuple[str, ...]:
    return dict(patient.origin.extra_columns).get(name, ()) if patient.origin else ()


def _aligned(patient: Patient, name: str, columns: tuple[str, ...]) -> Tensor:
    rows, offered = torch.atleast_2d(patient.extras[name]).cpu().float(), _columns(patient, name)
    if rows.isinf().any():
        raise InputError(f"Patient {patient.id}: {name} holds infinity.")
    if not (columns and offered) or offered == columns:
        return rows
    place = {column: index for index, column in enumerate(offered)}
    if absent := [column for column in columns if column not in place]:
        raise InputError(
            f"The modality {name} of {patient.cohort} lacks the columns {listing(absent)}, which "
            "training had. Add them to its table; their cells may be empty."
        )
    return rows[:, [place[column] for column in columns]]
