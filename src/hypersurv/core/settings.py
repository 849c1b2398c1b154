"""Reading a config from a file, a preset's name and ``KEY=VALUE`` settings."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError, suggestion

ConfigSource = HyperSurvConfig | Mapping[str, Any] | str | Path | None


def resolve_config(source: ConfigSource, settings: Sequence[str] = ()) -> HyperSurvConfig:
    """A config from a YAML file, a mapping or ``"paper"``, changed by ``KEY=VALUE`` settings.

    What neither states is the default of the model that they name.
    """
    values = _read(source)
    for setting in settings:
        key, equals, text = setting.partition("=")
        *parents, last = key.strip().split(".")
        target = values
        for parent in parents:
            target = target.setdefault(parent, {}) if isinstance(target, dict) else target
        if not equals or not isinstance(target, dict):
            raise InputError(f"{setting!r} is not a setting like dim=64.")
        target[last] = _parse(text, f"The setting {setting!r}")
    try:
        return HyperSurvConfig.model_validate(values)
    except ValidationError as error:
        raise InputError(
            f"The config is wrong. {' '.join(map(_explain, error.errors()))}"
        ) from None


def _read(source: ConfigSource) -> dict[str, Any]:
    if isinstance(source, HyperSurvConfig):
        return source.stated()
    if source is None or isinstance(source, Mapping):
        return copy.deepcopy(dict(source or {}))
    if source == "paper":
        return HyperSurvConfig.paper().model_dump()
    if not Path(source).is_file():
        raise InputError(f"The config {source} is not a file. Give a YAML file, or 'paper'.")
    values = _parse(Path(source).read_bytes(), str(source)) or {}
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold lines like 'dim: 64'.")
    return values


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not valid YAML: {error}") from error


class _Loader(yaml.SafeLoader):
    """Reads ``1e-3`` as a number, as YAML 1.2 does, for the experts' untyped options."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE]-?\d+$"), None)


def _explain(problem: Any) -> str:
    key = str(problem["loc"][0]) if problem["loc"] else ""
    if problem["type"] == "extra_forbidden":
        return f"There is no key {key!r}. {suggestion(key, HyperSurvConfig.model_fields)}"
    return f"{key}{': ' if key else ''}{problem['msg'].removeprefix('Value error, ')}."
