"""The Lightning module."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import lightning as L
import torch
from torch import Tensor
from torchmetrics import Metric

from hypersurv.core.config import HyperSurvConfig, resolve_config
from hypersurv.core.errors import InputError
from hypersurv.core.patient import Batch, Patient
from hypersurv.data.datamodule import CohortDataModule
from hypersurv.nn import checkpoint as saved
from hypersurv.nn.network import HyperSurvNetwork, Output
from hypersurv.training.devices import check_trainer, forget_zero_gradients, seeded
from hypersurv.training.scoring import Record, checked_metrics, patient_records, score_records
from hypersurv.training.tally import Tally


class HyperSurvModule(L.LightningModule):
    """HyperSurv for any Lightning Trainer, on one device or under DDP.

    Make one with :meth:`from_datamodule` or :meth:`from_patients`. One that is made from a config
    alone, as ``LightningCLI`` does, takes its shape from the Trainer's data module when fitting
    starts. Override ``configure_optimizers`` for your own optimiser.

    Args:
        config: The settings. The default is ``HyperSurvConfig()``.
        metrics: Your torchmetrics by name, logged under ``val/`` and ``test/``. Each receives
            those of ``risk``, ``survival``, ``edges``, ``time``, ``event``, ``ids``, ``observer``
            and ``reference`` that its ``update`` names, and sees each patient once.

    Attributes:
        network: The :class:`HyperSurvNetwork`.
    """

    network: HyperSurvNetwork

    def __init__(
        self, config: HyperSurvConfig | None = None, metrics: Mapping[str, Metric] | None = None
    ) -> None:
        super().__init__()
        self.config = resolve_config(config)
        self.save_hyperparameters({"config": self.config.model_dump(mode="json")})
        # A plain dict, so that a checkpoint never depends on the metrics that it was logged with.
        self._metrics = checked_metrics(metrics)
        self._noise_seed = int(torch.randint(2**31, ()))
        self._tally = Tally()
        self._records: dict[int, list[Record]] = {}

    @classmethod
    def from_datamodule(
        cls,
        data: CohortDataModule,
        config: HyperSurvConfig | None = None,
        metrics: Mapping[str, Metric] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A module whose bins, scalers and linear branch are fitted on the training patients."""
        return cls.from_patients(_training_patients(data), config, metrics, **kwargs)

    @classmethod
    def from_patients(
        cls,
        patients: Iterable[Patient],
        config: HyperSurvConfig | None = None,
        metrics: Mapping[str, Metric] | None = None,
        **kwargs: Any,
    ) -> Self:
        """The same from your own training ``Dataset`` or list. ``kwargs`` go to a subclass."""
        module = cls(config=config, **({"metrics": metrics} if metrics else {}), **kwargs)
        module.network = HyperSurvNetwork.from_patients(patients, module.config)
        return module

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> Self:
        """Lightning's loader, with ``weights_only=True`` wherever the file is."""
        return super().load_from_checkpoint(*args, **{"weights_only": True, **kwargs})

    def forward(self, batch: Batch) -> Output:
        """The network's output for a batch."""
        output: Output = self.network(batch)
        return output

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer)
        data = getattr(self.trainer, "datamodule", None)
        can_fit = stage == "fit" or getattr(data, "train_patients", None)
        if can_fit and not hasattr(self, "network"):
            self.network = HyperSurvNetwork.from_patients(_training_patients(data), self.config)

    def configure_optimizers(self) -> Any:
        config = self.config
        optimizer = torch.optim.Adam(
            self.parameters(), config.lr, weight_decay=config.weight_decay, foreach=True
        )
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, config.lr_decay)]

    def on_train_epoch_start(self) -> None:
        self._tally = Tally()

    def on_train_start(self) -> None:
        self.network.train()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        with seeded(self.device, self._noise_seed, self.current_epoch, batch_idx, self.global_rank):
            output = self.network(batch, loss_scale=scaler.get_scale() if scaler else 1.0)
        if output.loss is None:
            raise InputError("Every training patient needs a time and an event.")
        self._tally.add(output)
        self.log("train/step_loss", output.loss, prog_bar=True, batch_size=len(batch))
        return torch.as_tensor(output.loss)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        forget_zero_gradients(self.network.parameters())

    def on_train_epoch_end(self) -> None:
        self._log_all("train", self._tally.summary())

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._records.setdefault(dataloader_idx, []).extend(patient_records(self.network, batch))

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        HyperSurvModule.validation_step(self, batch, batch_idx, dataloader_idx)

    def on_validation_epoch_start(self) -> None:
        self._records = {}

    def on_test_epoch_start(self) -> None:
        self._records = {}

    def on_validation_epoch_end(self) -> None:
        self._score("val")

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Any]:
        """``patient_id`` as given, and tensors ``ids``, ``risk``, ``survival`` and ``edges``."""
        output = self(batch)
        names = {"patient_id": [patient.id for patient in batch], "ids": batch.ids}
        return names | {"risk": output.risk, "survival": output.survival, "edges": output.edges}

    def _score(self, stage: str) -> None:
        if self.trainer.sanity_checking:
            return
        for metric in self._metrics.values():
            metric.to(self.device)
        loaders = self.trainer.num_val_batches if stage == "val" else self.trainer.num_test_batches
        for index in range(len(loaders) if isinstance(loaders, list) else 1):
            records = self._records.pop(index, [])
            scores = score_records(
                records, self.network, self._metrics, self.trainer.is_global_zero
            )
            self._log_all(f"{stage}_{index}" if index else stage, scores)

    def _log_all(self, stage: str, scores: Mapping[str, float]) -> None:
        # Every process holds the same values, so taking the largest changes nothing.
        for name, value in scores.items():
            shown = stage == "val" and name in ("c_index", "bss")
            self.log(f"{stage}/{name}", value, prog_bar=shown, sync_dist=True, reduce_fx="max")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        record = saved.make_record(self.network.config, self.network.inputs)
        checkpoint[saved.KEY] = record | {"noise_seed": self._noise_seed}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        config, inputs = saved.open_record(checkpoint)
        self._noise_seed = checkpoint[saved.KEY].get("noise_seed", self._noise_seed)
        if "hyper_parameters" not in checkpoint:
            self.config = config
            self.hparams["config"] = config.model_dump(mode="json")
        if hasattr(self, "network") and _same_shapes(self.state_dict(), checkpoint["state_dict"]):
            self.network.inputs = inputs
        else:
            self.network = HyperSurvNetwork(self.config, inputs)


def _training_patients(data: Any) -> list[Patient]:
    if not getattr(data, "train_patients", None):
        raise InputError(
            "There are no training patients with outcomes. Give a CohortDataModule that has some, "
            "or make the module with HyperSurvModule.from_patients."
        )
    return list(data.train_patients)


def _same_shapes(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return all(name in second and second[name].shape == x.shape for name, x in first.items())
