"""Whom a model has seen. Hospitals reuse identifiers, so a patient is known by their data too."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hypersurv.core.origin import DAYS, GeneValues
from hypersurv.core.patient import Patient, patient_number
from hypersurv.preprocessing.base import checksum
from hypersurv.preprocessing.slides import bag_fingerprint


class Fingerprint(NamedTuple):
    """A patient's number, and checksums of their outcome and data; 0 for what is unknown."""

    number: int
    outcome: int = 0
    slides: int = 0
    genes: int = 0
    report: int = 0
    extras: int = 0

    @classmethod
    def of(cls, patient: Patient, slides: bool) -> "Fingerprint":
        """The bag is left unread unless ``slides`` is true."""
        sums = {}
        if patient.time is not None:
            days = patient.time * DAYS.get(patient.origin.time_unit if patient.origin else "", 1)
            sums["outcome"] = zlib.crc32(f"{days:.4g} {patient.event}".encode())
        if slides and patient.slides is not None:
            sums["slides"] = bag_fingerprint(patient)
        if patient.genes is not None:
            genes = patient.genes
            groups = [genes.values] if isinstance(genes, GeneValues) else genes
            sums["genes"] = checksum(*(group.float() for group in groups))
        if patient.text:
            sums["report"] = zlib.crc32(patient.text.encode(errors="replace"))
        elif patient.report is not None:
            sums["report"] = checksum(torch.as_tensor(patient.report)[0].half())
        if patient.extras:
            sums["extras"] = checksum(*(x.half() for _, x in sorted(patient.extras.items())))
        return cls(patient_number(patient.id), **sums)

    def agrees(self, other: "Fingerprint") -> bool:
        """Whether some of their data is the same, or nothing tells the two apart."""
        data = [a == b for a, b in zip(self[2:], other[2:], strict=True) if a and b]
        if data:
            return any(data)
        return not (self.outcome and other.outcome) or self.outcome == other.outcome


class Roster:
    """The patients whom a model was trained on, and those who decided when it stopped."""

    def __init__(self) -> None:
        self._trained: dict[Fingerprint, bool] = {}
        self._by_number: dict[int, list[Fingerprint]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._trained)

    @property
    def numbers(self) -> set[int]:
        """The patients' numbers."""
        return set(self._by_number)

    def add(self, fingerprints: Iterable[Fingerprint], trained: bool = True) -> None:
        """Count patients in, as training patients or else as validation patients."""
        for fingerprint in fingerprints:
            if fingerprint not in self._trained:
                self._by_number[fingerprint.number].append(fingerprint)
            self._trained[fingerprint] = trained or self._trained.get(fingerprint, False)

    def add_new(self, fingerprints: Iterable[Fingerprint], trained: bool = True) -> None:
        """The same for those whose number is new, since augmented data differs in every step."""
        known = self._by_number
        self.add((own for own in fingerprints if own.number not in known), trained)

    def knows(self, fingerprints: Sequence[Fingerprint], trained_only: bool = False) -> list[bool]:
        """Which of these patients were seen: those with a known number and the same data.

        Data that was processed anew differs for everyone. So if most of the namesakes have the
        outcomes that training had, which chance would not give, they all count as seen.
        """
        namesakes = [self._namesakes(own, trained_only) for own in fingerprints]
        pairs = list(zip(fingerprints, namesakes, strict=True))
        same_outcome = sum(any(0 != own.outcome == x.outcome for x in old) for own, old in pairs)
        if same_outcome >= max(math.ceil(sum(map(bool, namesakes)) / 2), 2):
            return [bool(old) for old in namesakes]
        return [any(map(own.agrees, old)) for own, old in pairs]

    def _namesakes(self, own: Fingerprint, trained_only: bool) -> list[Fingerprint]:
        found = self._by_number.get(own.number, [])
        return [old for old in found if self._trained[old] or not trained_only]

    def table(self) -> Tensor:
        """A row for each patient: their fingerprint, and 1 if they were trained on."""
        rows = sorted((*fingerprint, trained) for fingerprint, trained in self._trained.items())
        return torch.tensor(rows, dtype=torch.int64).reshape(-1, len(Fingerprint._fields) + 1)

    def merge(self, table: Tensor) -> None:
        """Count in the patients of another roster's :meth:`table`."""
        for *fingerprint, trained in table.tolist():
            self.add([Fingerprint(*fingerprint)], bool(trained))
