"""The base class of poolings, and registering one."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.registry import POOLINGS


class Pooling(nn.Module):
    """One way to turn a modality's tokens into one vector. Each modality has its own instance.

    Subclasses take ``dim`` first, and further keyword arguments from ``config.pooling_options``.
    ``forward(values, mask)`` maps ``(B, N, d)`` tokens and their ``(B, N)`` mask to ``(B, d)``.
    Every row has a real token. It may return ``(pooled, scores)``, with ``(B, N)`` scores whose
    softmax is the attention. If it names ``context``, it gets the other modalities'
    :class:`Tokens`, of which a row may have none.

    Args:
        dim: The tokens' width.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    @classmethod
    def options_from(cls, config: HyperSurvConfig) -> dict[str, Any]:
        """Keyword arguments that follow the config, unless ``pooling_options`` gives them."""
        return {}


PoolingClass = TypeVar("PoolingClass", bound=type[Pooling])


def register_pooling(name: str) -> Callable[[PoolingClass], PoolingClass]:
    """A class decorator that makes a pooling available to configs.

    Args:
        name: Its name in ``config.pooling``. A name that another class holds is an error.
    """
    return POOLINGS.decorator(name, Pooling)


def list_poolings() -> list[str]:
    """The names of the registered poolings, and of those that installed packages offer."""
    return POOLINGS.names()


def make_pooling(config: HyperSurvConfig) -> Pooling:
    """A new pooling of the config's kind."""
    options = POOLINGS.find(config.pooling).options_from(config) | config.pooling_options
    pooling: Pooling = POOLINGS.build(config.pooling, config.dim, options=options)
    return pooling


def softmax_pool(values: Tensor, mask: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of ``(B, N, d)`` values under the softmax of ``(B, N)`` scores, and the scores."""
    scores = scores.float().masked_fill(~mask, -torch.inf)
    weights = scores.softmax(dim=1).to(values.dtype)
    return weights.unsqueeze(1).bmm(values).squeeze(1), scores
