"""Checks on a Trainer's checkpoints and loader, before any step is taken."""

from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.plugins.io import TorchCheckpointIO

from hypersurv.core.errors import warn
from hypersurv.network.checkpoint import verify
from hypersurv.network.network import HyperSurvNetwork
from hypersurv.network.objective import check_batch_size


class CheckedIO(TorchCheckpointIO):
    """Lightning's checkpoint files, of which a local one is checked for damage before it loads."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if Path(path).is_file():
            verify(path)
        return super().load_checkpoint(path, *args, **kwargs)


def check_loader(trainer: L.Trainer, network: HyperSurvNetwork) -> None:
    """Refuse a batch size that the loss cannot use, and warn of one that is not the config's."""
    size, config = getattr(trainer.train_dataloader, "batch_size", None), network.config
    if size is None:
        return
    check_batch_size(network.survival_loss, size)
    step = size * trainer.accumulate_grad_batches
    if "batch_size" in config.model_fields_set and config.batch_size not in (size, step):
        warn(
            f"The config's batch_size is {config.batch_size}, but the data's is {size}, and that "
            f"is what a Trainer uses. Give the data module batch_size={config.batch_size}."
        )
