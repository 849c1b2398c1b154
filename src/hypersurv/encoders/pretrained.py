"""Loading Hugging Face models, and telling one from another."""

import hashlib
from typing import Any

import torch
import transformers
from torch import nn

from hypersurv.core.errors import InputError


def load(kind: Any, name: str, **options: Any) -> Any:
    """``kind.from_pretrained``, with a clear error. No code from the model's folder is run."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return kind.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub, the disk and the weights each fail in their own way.
        raise InputError(
            f"The model {name!r} could not be loaded. Give a Hugging Face name that this "
            f"computer can reach, or a folder. The cause: {str(error).strip().splitlines()[0]}"
        ) from error


def best_device(device: str | None = None) -> torch.device:
    """The device asked for, or else a GPU if there is one."""
    try:
        return torch.empty(
            0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {device!r} cannot be used: {error}") from error


def fingerprint(model: nn.Module) -> str:
    """A short hash of the weights, equal for a model on the hub and its copy in a folder."""
    digest = hashlib.sha256()
    for name, weights in model.state_dict().items():
        if "pooler" not in name:  # Often absent from the file, and then random.
            digest.update(weights.flatten()[:4096].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:12]
