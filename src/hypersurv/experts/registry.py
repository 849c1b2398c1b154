"""The base class of experts, and their registry."""

import inspect
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from torch import nn

from hypersurv.core.errors import InputError, suggestion
from hypersurv.core.tokens import Tokens

ENTRY_POINTS = "hypersurv.experts"


class Expert(nn.Module):
    """One way to fuse a patient's tokens.

    Subclasses take ``dim`` first, and further keyword arguments from ``config.expert_options``.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, tokens: Tokens) -> Tokens:
        """Return tokens of the same shape. What is written at masked places is ignored."""
        raise NotImplementedError


ExpertClass = TypeVar("ExpertClass", bound=type[Expert])
_EXPERTS: dict[str, type[Expert]] = {}


def register_expert(name: str) -> Callable[[ExpertClass], ExpertClass]:
    """A class decorator that makes an expert available to configs as ``name``.

    A name that another class holds is an error. Defining the same class again, as re-running a
    notebook cell does, replaces it.
    """
    if not isinstance(name, str) or not name or set(name) & set(". /"):
        raise InputError('Name the expert, without dots or spaces: @register_expert("mine").')

    def register(expert: ExpertClass) -> ExpertClass:
        if not (isinstance(expert, type) and issubclass(expert, Expert)):
            raise InputError(f"The expert {name!r} must be a subclass of hypersurv.Expert.")
        if _home(holder := _EXPERTS.get(name, expert)) != _home(expert):
            raise InputError(f"The name {name!r} is already registered, by {_home(holder)}.")
        _EXPERTS[name] = expert
        return expert

    return register


def _home(expert: type) -> str:
    # A spawned process runs the main script under another name.
    return f"{expert.__module__.replace('__mp_main__', '__main__')}.{expert.__qualname__}"


def list_experts() -> list[str]:
    """The names of the registered experts, and of those that installed packages offer."""
    return sorted({*_EXPERTS, *entry_points(group=ENTRY_POINTS).names})


def find_expert(name: str) -> type[Expert]:
    """The class registered as ``name``. An installed plug-in is imported when it is first used."""
    for plugin in () if name in _EXPERTS else entry_points(group=ENTRY_POINTS, name=name):
        try:
            loaded = plugin.load()
        except Exception as error:  # Another package's code can fail in any way.
            raise InputError(f"The plug-in {plugin.value} failed to load: {error!r}") from error
        if name not in _EXPERTS:
            register_expert(name)(loaded)
    if name not in _EXPERTS:
        raise InputError(
            f"No expert is registered as {name!r}. Import the module that registers it, or "
            f"install its package. {suggestion(name, list_experts())}"
        )
    return _EXPERTS[name]


def make_expert(expert: str | type[Expert], dim: int, options: Mapping[str, Any]) -> Expert:
    """A new expert, from its name or class."""
    kind = find_expert(expert) if isinstance(expert, str) else expert
    try:
        inspect.signature(kind).bind(dim, **options)
    except TypeError as error:
        raise InputError(f"The options of the expert {expert!r} do not fit: {error}.") from error
    return kind(dim, **options)
