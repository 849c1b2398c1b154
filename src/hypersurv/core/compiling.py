"""What ``torch.compile`` must leave alone: code that branches on patients, routes and sizes."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def eager(function: F) -> F:
    """Compile neither this function nor what it calls."""
    return cast(F, torch.compiler.disable(function))


def eager_frame(function: F) -> F:
    """Leave this function's own lines alone, and compile what it calls."""
    return cast(F, torch.compiler.disable(function, recursive=False))
