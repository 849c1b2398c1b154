"""Import paths of earlier releases, which still lead to what they held."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOMES = {
    "hypersurv.batch": ("core.patient", "core.batch"),
    "hypersurv.config": ("core.config", "core.settings"),
    "hypersurv.errors": ("core.errors",),
    "hypersurv.module": ("training.module",),
    "hypersurv.nn.network": ("network.network", "network.output"),
    "hypersurv.tokens": ("core.tokens",),
}


class _Moved(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in _HOMES else None

    def exec_module(self, module: ModuleType) -> None:
        for home in _HOMES[module.__name__]:
            names = vars(importlib.import_module(f"hypersurv.{home}"))
            vars(module).update({name: x for name, x in names.items() if name[0] != "_"})


def keep_old_paths() -> None:
    """Let those paths be imported."""
    sys.meta_path.append(_Moved())
