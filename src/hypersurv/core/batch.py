"""The patients of one step, and the tensors that were prepared from them."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from hypersurv.core.errors import InputError, warn
from hypersurv.core.patient import Patient, keep_modalities, patient_number


class Batch:
    """Patients for one step, as :func:`collate` or :meth:`HyperSurvNetwork.collator` makes them.

    A :class:`CohortDataModule` in a Trainer prepares their tensors in the loader's workers.
    Otherwise the network does so on entry, as it does when the patients have been changed since.

    Attributes:
        patients: The patients themselves.
        ids: ``(B,)`` int64 patient numbers.
        time: ``(B,)`` float64 times, NaN without an outcome.
        event: ``(B,)`` flags, true when the event was observed.
    """

    def __init__(self, patients: Sequence[Patient]) -> None:
        self.patients = list(patients)
        self.ids = torch.tensor([patient_number(p.id) for p in patients], dtype=torch.int64)
        times = [math.nan if p.time is None else p.time for p in patients]
        self.time = torch.tensor(times, dtype=torch.float64)
        self.event = torch.tensor([bool(p.event) for p in patients], dtype=torch.bool)
        self._prepared: Any = None
        self._key: Hashable = None
        self._fields: list[dict[str, Any]] = []
        self._stripped = False

    def __len__(self) -> int:
        return len(self.patients)

    def __iter__(self) -> Iterator[Patient]:
        return iter(self.patients)

    def attach(self, prepared: Any, key: Hashable) -> Self:
        """Keep tensors that were prepared from these patients, by the preparer that has ``key``."""
        self._prepared, self._key = prepared, key
        self._fields = [dict(vars(patient)) for patient in self.patients]
        return self

    def strip(self) -> Self:
        """Drop the patients' own features, so that only the prepared ones leave a worker."""
        self.restore([keep_modalities(patient, ()) for patient in self.patients])
        self._stripped = True
        return self

    def restore(self, patients: Sequence[Patient]) -> Self:
        """Take the whole patients back."""
        self.patients, self._stripped = list(patients), False
        return self.attach(self._prepared, self._key)

    def prepared_by(self, key: Hashable) -> Any:
        """The attached tensors if they are that preparer's and still these patients', or None."""
        if key == self._key and self._unchanged():
            return self._prepared
        if self._stripped:
            raise InputError(
                "This batch was prepared in a worker for another network or mode, or its patients "
                "were changed since. Make the loader anew, or give it hypersurv.collate."
            )
        return None

    def _unchanged(self) -> bool:
        if len(self.patients) != len(self._fields):
            return False
        return all(
            getattr(patient, name) is value or _same_number(getattr(patient, name), value)
            for patient, fields in zip(self.patients, self._fields, strict=True)
            for name, value in fields.items()
        )

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """Move ``ids``, ``time``, ``event`` and the prepared tensors. An upload never blocks."""
        non_blocking = non_blocking or torch.device(device).type == "cuda"
        return self._apply(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """Pin the same tensors, as a ``DataLoader`` with ``pin_memory=True`` asks."""
        try:
            return self._apply(Tensor.pin_memory)
        except RuntimeError:  # Systems limit the memory that may be locked.
            warn("A batch could not be pinned, so it is uploaded more slowly.")
            return self

    def _apply(self, function: Callable[[Tensor], Tensor]) -> Self:
        self.ids, self.time, self.event = map(function, (self.ids, self.time, self.event))
        if self._prepared is not None:
            self._prepared = self._prepared.apply(function)
        return self


def _same_number(first: Any, second: Any) -> bool:
    """Pickling keeps the identity of objects that are met twice, but not that of numbers."""
    return isinstance(first, int | float) and type(first) is type(second) and first == second


def collate(patients: Sequence[Patient]) -> Batch:
    """The ``collate_fn`` for a ``DataLoader`` over :class:`Patient` objects.

    Args:
        patients: One step's patients.
    """
    for patient in patients:
        if not isinstance(patient, Patient):
            raise InputError(f"collate takes Patient objects, not {type(patient).__name__}.")
    return Batch(patients)
