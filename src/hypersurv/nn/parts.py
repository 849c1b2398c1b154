"""Cutting bags into micro-batches, and packing those under a token budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hypersurv.core.origin import Rows
from hypersurv.inputs.fitted import Encoded

# A part takes runs from all over its bag: each sees the whole slide, and reads few chunks.
_RUNS_PER_PART = 16


@dataclass
class Part:
    """Some of a patient's patches, with all their gene and report tokens.

    Attributes:
        owner: The patient's place in the batch.
        rows: The patches, or ``None`` for the whole bag.
        share: The part's weight in the patient's averages.
    """

    encoded: Encoded
    owner: int
    rows: Tensor | None
    share: float

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of slide, gene and report tokens."""
        genes, report = self.encoded.genes, self.encoded.report
        patches = self.encoded.patches if self.rows is None else len(self.rows)
        return patches, len(genes[1]) if genes else 0, len(report.kinds) if report else 0

    @property
    def places(self) -> Tensor:
        """Where this part's patches are in the bag."""
        return torch.arange(self.encoded.patches) if self.rows is None else self.rows

    def read(self, bag: Rows) -> Tensor:
        """This part's rows of a bag, or of its coordinates."""
        return torch.as_tensor(bag[:] if self.rows is None else bag[self.rows])


def split_bag(encoded: Encoded, owner: int, most: int, sample: int | None = None) -> list[Part]:
    """Even parts of at most ``most`` patches. The split is fixed, unless a ``sample`` is drawn."""
    if encoded.patches <= min(most, sample or most):
        return [Part(encoded, owner, None, 1.0)]
    rows = torch.arange(encoded.patches)
    if sample and sample < len(rows):
        rows = torch.randperm(len(rows))[:sample].sort().values
    count = math.ceil(len(rows) / most)
    run = torch.arange(len(rows)) * count * _RUNS_PER_PART // len(rows)
    dealt = rows[(run % count).argsort(stable=True)].tensor_split(count)
    return [Part(encoded, owner, own.sort().values, 1 / count) for own in dealt]


def pack(parts: Sequence[Part], budget: int) -> list[list[Part]]:
    """Groups of similar size that fit ``budget`` once padded. A larger part goes alone."""
    packs: list[list[Part]] = []
    widest: Sequence[int] = ()
    for part in sorted(parts, key=lambda part: -sum(part.sizes)):
        size = sum(part.sizes)
        padded = [max(pair) for pair in zip(widest, part.sizes, strict=False)]
        # Padding a few hundred places costs less than another pass does.
        alike = (size > 0) == (sum(widest) > 0) and sum(padded) <= 2 * size + 256
        if packs and alike and sum(padded) * (len(packs[-1]) + 1) <= budget:
            packs[-1].append(part)
            widest = padded
        else:
            packs.append([part])
            widest = part.sizes
    return packs
