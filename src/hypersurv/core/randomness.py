"""Random numbers that can be drawn again."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def seeded(device: torch.device | None, *key: int) -> Iterator[None]:
    """Random numbers that depend on ``key`` alone, so that a resumed run draws the same ones."""
    seed = hash(key) % 2**32
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
