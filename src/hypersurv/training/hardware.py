"""The devices and precision that a study runs on."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from hypersurv.core.errors import InputError, listing

_PRECISIONS = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass
class Hardware:
    """Where a study runs. With several devices it starts its own processes, under DDP.

    Args:
        accelerator: ``"auto"``, ``"cpu"`` or ``"gpu"``.
        devices: How many GPUs, or processes on the CPU.
        strategy: ``"auto"``, ``"ddp"`` or ``"ddp_spawn"``. All three train alike here.
        precision: ``"32-true"``, ``"bf16-mixed"``, or on a GPU ``"16-mixed"``.
        workers: Loader processes for each device.
    """

    accelerator: str = "auto"
    devices: int = 1
    strategy: str = "auto"
    precision: str = "32-true"
    workers: int = 0

    def __post_init__(self) -> None:
        self.precision = "32-true" if str(self.precision) == "32" else self.precision
        for value, known in (
            (self.accelerator, ("auto", "cpu", "gpu", "cuda")),
            (self.strategy, ("auto", "ddp", "ddp_spawn")),
            (self.precision, _PRECISIONS),
        ):
            if value not in known:
                raise InputError(f"{value!r} is not supported here. Use one of {listing(known)}.")
        found = torch.cuda.device_count()
        on_cpu = self.accelerator == "cpu" or (self.accelerator == "auto" and not found)
        self.accelerator = "cpu" if on_cpu else "cuda"
        if self.devices < 1 or (not on_cpu and self.devices > found):
            raise InputError(f"{self.devices} devices were asked for, and there are {found} GPUs.")
        if on_cpu and self.precision == "16-mixed":
            raise InputError("16-mixed needs a GPU. On a CPU use bf16-mixed.")
        if "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError("Start this once, with --devices: it launches its own processes.")

    def device(self, rank: int = 0) -> torch.device:
        """The device of one process."""
        return torch.device("cuda", rank) if self.accelerator == "cuda" else torch.device("cpu")

    def autocast(self) -> torch.autocast:
        """The precision, outside a Trainer."""
        dtype = _PRECISIONS[self.precision]
        return torch.autocast(self.accelerator, dtype, enabled=dtype is not None)

    def trainer_options(self) -> dict[str, Any]:
        """Keyword arguments for a Trainer. Spawning lets one command fit many folds."""
        return {
            "accelerator": self.accelerator,
            "devices": self.devices,
            "strategy": "ddp_spawn" if self.devices > 1 else "auto",
            "precision": self.precision,
            "plugins": [LightningEnvironment()],
        }
