"""Exchanging small things among the processes that train together."""

from typing import Any

import torch.distributed as dist


def processes() -> int:
    """How many processes there are."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def gather_objects(value: Any, group: Any = None) -> list[Any]:
    """``value`` from every process, in rank order."""
    if processes() == 1:
        return [value]
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, value, group)
    return gathered
