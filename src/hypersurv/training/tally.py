"""An epoch's loss terms and diagnostics, over all processes."""

from collections import defaultdict

import torch
from torch import Tensor

from hypersurv.core.processes import gather_objects
from hypersurv.network.output import Output


class Tally:
    """Collects each step's samples without waiting for the device."""

    def __init__(self) -> None:
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self._stats: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, output: Output) -> None:
        """Count a step in."""
        for kept, new in ((self._terms, output.terms), (self._stats, output.stats)):
            for name, values in new.items():
                kept[name].append(values)

    def summary(self) -> dict[str, float]:
        """The same names and values on every process, even if only one ran an expert."""
        terms, stats = _gathered(self._terms), _gathered(self._stats)
        means = {name: float(values.sum() / len(terms["loss"])) for name, values in terms.items()}
        for name, values in stats.items():
            means[name] = float(values.nanmedian() if name == "half_aperture" else values.nanmean())
        return means


def _gathered(own: dict[str, list[Tensor]]) -> dict[str, Tensor]:
    parts = gather_objects({name: torch.cat(values).cpu() for name, values in own.items()})
    names = sorted({name for part in parts for name in part})
    return {name: torch.cat([part[name] for part in parts if name in part]) for name in names}
