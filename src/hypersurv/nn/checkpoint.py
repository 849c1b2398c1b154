"""What a checkpoint holds beside the weights, and reading one safely."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError
from hypersurv.inputs.fitted import Inputs

FORMAT_VERSION = 1
KEY = "hypersurv"


def make_record(config: HyperSurvConfig, inputs: Inputs) -> dict[str, Any]:
    """The config and fitted inputs, as types that load with ``weights_only=True``."""
    return {
        "format_version": FORMAT_VERSION,
        "config": config.model_dump(mode="json"),
        "inputs": inputs.model_dump(),
    }


def open_record(checkpoint: Mapping[str, Any]) -> tuple[HyperSurvConfig, Inputs]:
    """The config and fitted inputs of a loaded checkpoint."""
    if not isinstance(checkpoint, Mapping) or KEY not in checkpoint:
        raise InputError("This is not a hypersurv checkpoint.")
    record = checkpoint[KEY]
    if (version := record["format_version"]) > FORMAT_VERSION:
        raise InputError(f"The checkpoint has format {version}, which needs a newer hypersurv.")
    inputs = Inputs.model_validate(_on_cpu(record["inputs"]))
    return HyperSurvConfig.model_validate(record["config"]), inputs


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_on_cpu(item) for item in value]
    return value.cpu() if isinstance(value, torch.Tensor) else value


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU. No code in it is ever run."""
    if not Path(path).is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged file can fail anywhere in the unpickler.
        raise InputError(f"{path} is damaged, or is not a checkpoint of weights alone.") from error
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise InputError(f"{path} is not a hypersurv checkpoint.")
    return checkpoint
