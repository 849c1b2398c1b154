"""The Lightning module."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import lightning as L
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor
from torchmetrics import Metric

from hypersurv.core.batch import Batch
from hypersurv.core.compiling import eager, eager_frame
from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError, listing, warn
from hypersurv.core.patient import Patient, listed
from hypersurv.core.randomness import seeded
from hypersurv.core.settings import resolve_config
from hypersurv.data.datamodule import CohortDataModule
from hypersurv.network import checkpoint as saved
from hypersurv.network.migrations import reorder_optimizer
from hypersurv.network.network import HyperSurvNetwork
from hypersurv.network.output import Output
from hypersurv.training import patients as cohort
from hypersurv.training.devices import check_trainer, forget_zero_gradients
from hypersurv.training.evaluation import Evaluation, Step, evaluate_step
from hypersurv.training.scoring import checked_metrics, score_evaluation
from hypersurv.training.selection import Selection
from hypersurv.training.setup import CheckedIO, check_loader
from hypersurv.training.tally import Tally

Start = str | Path | HyperSurvNetwork | None
_STAND_IN = torch.nn.Parameter(torch.zeros(0))


class HyperSurvModule(L.LightningModule):
    """Any registered model for any Lightning Trainer, on one device or under DDP.

    Make one with :meth:`from_datamodule` or :meth:`from_patients`. One that is made from a config
    alone, as ``LightningCLI`` does, takes its shape from the Trainer's training patients. One that
    is loaded from a checkpoint and fitted on other patients is fine-tuned, as with ``start_from``.
    Override ``configure_optimizers`` for your own optimiser.

    Args:
        config: The settings, or ``"paper"``. The default is ``HyperSurvConfig()``.
        metrics: Your torchmetrics by name, logged under ``val/`` and ``test/``. Each receives
            those of ``risk``, ``survival``, ``edges``, ``time``, ``event``, ``ids``, ``observer``
            and ``reference`` that its ``update`` names, and sees each patient once.

    Attributes:
        network: The :class:`HyperSurvNetwork`.
    """

    network: HyperSurvNetwork

    def __init__(
        self,
        config: HyperSurvConfig | Literal["paper"] | None = None,
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        super().__init__()
        self._config = resolve_config(config)
        self.save_hyperparameters({"config": self.config.model_dump(mode="json")})
        # A plain dict, so that a checkpoint never depends on the metrics that it was logged with.
        self._metrics = checked_metrics(metrics)
        self._noise_seed = int(torch.randint(2**31, ()))
        self._tally = Tally()
        self._steps: dict[int, list[Step]] = {}
        self._loaded = False

    @classmethod
    def from_datamodule(
        cls,
        data: CohortDataModule,
        config: HyperSurvConfig | None = None,
        metrics: Mapping[str, Metric] | None = None,
        *,
        start_from: Start = None,
        **kwargs: Any,
    ) -> Self:
        """A module whose bins, scalers and linear branch are fitted on the training patients.

        Args:
            data: Gives the training patients.
            config: The settings. The default is ``HyperSurvConfig()``, or ``start_from``'s.
            metrics: As for the constructor.
            start_from: A checkpoint, a ``train`` folder or a network to fine-tune.
            kwargs: Go to a subclass's constructor.
        """
        if not getattr(data, "train_patients", None):
            raise InputError(cohort.NO_PATIENTS)
        start: dict[str, Any] = {"start_from": start_from} if start_from else {}
        return cls.from_patients(data.train_patients, config, metrics, **start, **kwargs)

    @classmethod
    def from_patients(
        cls,
        patients: Iterable[Patient],
        config: HyperSurvConfig | None = None,
        metrics: Mapping[str, Metric] | None = None,
        *,
        start_from: Start = None,
        **kwargs: Any,
    ) -> Self:
        """The same from your own training patients.

        Args:
            patients: A ``Dataset`` or a list of :class:`Patient`.
            config: The settings. The default is ``HyperSurvConfig()``, or ``start_from``'s.
            metrics: As for the constructor.
            start_from: A checkpoint, a ``train`` folder or a network to fine-tune.
            kwargs: Go to a subclass's constructor.
        """
        if isinstance(start_from, str | Path):
            start_from = HyperSurvNetwork.load(start_from)
        config = config or (start_from.config if start_from else None)
        module = cls(config=config, **({"metrics": metrics} if metrics else {}), **kwargs)
        module.network = HyperSurvNetwork.from_patients(patients, module.config, start_from)
        return module

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Lightning's loader, with ``weights_only=True`` wherever the file is.

        Args:
            checkpoint_path: The file. A local one is checked for damage first.
            args: As for Lightning's loader.
            kwargs: As for Lightning's loader.
        """
        if isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file():
            saved.verify(checkpoint_path)
        options = {"weights_only": True, **kwargs}
        module = super().load_from_checkpoint(checkpoint_path, *args, **options)
        if kwargs.get("config") is not None:
            module.config = kwargs["config"]
        return module

    @property
    def config(self) -> HyperSurvConfig:
        """The network's own config. An edit takes effect, or is refused if it comes too late."""
        return self.network.config if hasattr(self, "network") else self._config

    @config.setter
    def config(self, config: HyperSurvConfig) -> None:
        config = resolve_config(config)
        if not hasattr(self, "network"):
            self._config = config
        else:
            self.network.config.take(config)

    @property
    def lr(self) -> float:
        """The config's learning rate, under the name that Lightning's ``Tuner`` looks for."""
        return self.config.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self.config.lr = value

    @eager_frame
    def forward(self, batch: Batch) -> Output:
        """The network's output for a batch."""
        output: Output = self.network(batch)
        return output

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        check_trainer(trainer)
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = CheckedIO()
        if not hasattr(self, "network"):
            if stage == "fit" or cohort.offered_patients(trainer):
                patients = cohort.training_patients(trainer)
                self.network = HyperSurvNetwork.from_patients(patients, self.config)
        elif stage == "fit" and (self._loaded or getattr(trainer, "datamodule", None)):
            patients = self._strangers()
            if patients:
                warn(
                    "These training patients are not those that the model was set up on. Its bins, "
                    "scalers and linear branch are fitted on them, starting from what it knew."
                )
                self.network = HyperSurvNetwork.from_patients(patients, self.config, self.network)
        self.hparams["config"] = self.config.model_dump(mode="json")

    def _strangers(self) -> list[Patient]:
        """The Trainer's training patients, if they are others than the network's."""
        patients = listed(cohort.offered_patients(self.trainer) or ())
        known = patients and isinstance(patients[0], Patient)
        return patients if known and cohort.are_strangers(self.network, patients) else []

    def configure_callbacks(self) -> list[L.Callback]:
        return [] if self._selection else [Selection()]

    @property
    def _selection(self) -> Selection | None:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return next((own for own in callbacks if isinstance(own, Selection)), None)

    def parameters(self, recurse: bool = True) -> Any:
        if hasattr(self, "network"):
            return super().parameters(recurse)
        # LightningCLI makes its optimiser before there is a network. on_fit_start completes it.
        return iter([_STAND_IN])

    def on_fit_start(self) -> None:
        for group in (group for own in self.trainer.optimizers for group in own.param_groups):
            if any(parameter is _STAND_IN for parameter in group["params"]):
                group["params"] = list(self.parameters())

    def configure_optimizers(self) -> Any:
        config = self.config
        kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
        optimizer = kind(self.parameters(), self.lr, weight_decay=config.weight_decay, foreach=True)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, config.lr_decay)]

    def on_train_start(self) -> None:
        self.network.train()
        check_loader(self.trainer, self.network)

    def on_train_epoch_start(self) -> None:
        self._tally = Tally()

    @eager_frame
    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        with self._step_noise(batch_idx):
            output = self.network(batch)
        return self._note_step(output)

    @eager
    def _step_noise(self, batch_idx: int) -> Any:
        return seeded(
            self.device, self._noise_seed, self.current_epoch, batch_idx, self.global_rank
        )

    @eager
    def _note_step(self, output: Output) -> Tensor:
        if output.loss is None:
            raise InputError("Every training patient needs a time and an event.")
        self._tally.add(output)
        shown = self.device.type == "cpu"  # Lightning reads what the bar shows, and so waits.
        self.log("train/step_loss", output.loss, prog_bar=shown, batch_size=len(output.risk))
        return output.loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        forget_zero_gradients(self.network.parameters())

    def on_train_epoch_end(self) -> None:
        self._log_all("train", self._tally.summary())

    @eager
    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._steps.setdefault(dataloader_idx, []).append(evaluate_step(self.network, batch))

    @eager
    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        HyperSurvModule.validation_step(self, batch, batch_idx, dataloader_idx)

    def on_validation_epoch_start(self) -> None:
        self._steps = {}

    def on_test_epoch_start(self) -> None:
        self._steps = {}

    def on_validation_epoch_end(self) -> None:
        self._score("val")

    def on_test_epoch_end(self) -> None:
        self._score("test")

    @eager_frame
    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Any]:
        """``patient_id`` as given, and tensors ``ids``, ``risk``, ``survival`` and ``edges``."""
        output = self(batch)
        names = {"patient_id": [patient.id for patient in batch.patients], "ids": batch.ids}
        return names | {"risk": output.risk, "survival": output.survival, "edges": output.edges}

    def _score(self, stage: str) -> None:
        if self.trainer.sanity_checking:
            return
        for metric in self._metrics.values():
            metric.to(self.device)
        loaders = self.trainer.num_val_batches if stage == "val" else self.trainer.num_test_batches
        for index in range(len(loaders) if isinstance(loaders, list) else 1):
            evaluation = Evaluation.gather(self._steps.pop(index, []))
            if evaluation:
                scores = (
                    self._test(evaluation) if stage == "test" else self._validate(evaluation, index)
                )
                self._log_all(f"{stage}_{index}" if index else stage, scores)

    def _test(self, evaluation: Evaluation) -> dict[str, float]:
        fair = cohort.unseen(self.network.roster, evaluation.fingerprints, evaluation.names)
        return self._scores(evaluation.keep(fair))

    def _validate(self, evaluation: Evaluation, loader: int) -> dict[str, float]:
        """Only during ``fit``, the first loader's patients decide the share and when to stop."""
        network, selection = self.network, self._selection
        trained = network.roster.knows(evaluation.fingerprints, trained_only=True)
        if any(trained):
            names = [name for name, flag in zip(evaluation.names, trained, strict=True) if flag]
            warn(f"val/* is optimistic: the model was trained on {listing(names, 4)}.")
        if selection is None or loader or self.trainer.state.fn != "fit":
            return self._scores(evaluation)
        evidence = evaluation.keep([not flag for flag in trained]).evidence()
        network.roster.add(evaluation.fingerprints, trained=False)
        selection.choose_share(network, evidence)
        return selection.review(self.trainer, self, evidence, self._scores(evaluation))

    def _scores(self, evaluation: Evaluation) -> dict[str, float]:
        first = self.trainer.is_global_zero
        return score_evaluation(evaluation, self.network, self._metrics, first)

    def _log_all(self, stage: str, scores: Mapping[str, float]) -> None:
        # Every process holds the same values, so taking the largest changes nothing.
        for name, value in scores.items():
            shown = f"{stage}/{name}" in ("train/loss", "val/c_index", "val/bss")
            self.log(f"{stage}/{name}", value, prog_bar=shown, sync_dist=True, reduce_fx="max")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[saved.KEY] = self.network.record() | {"noise_seed": self._noise_seed}
        if "config" in checkpoint.get("hyper_parameters", ()):
            checkpoint["hyper_parameters"]["config"] = checkpoint[saved.KEY]["config"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(saved.upgraded(checkpoint))
        record = checkpoint[saved.KEY]
        self._noise_seed, self._loaded = record.get("noise_seed", self._noise_seed), True
        earlier = getattr(self, "network", None)
        self.network = HyperSurvNetwork.load(checkpoint).train(self.training)
        if earlier is not None:
            self.network = earlier.adopt(self.network)
        self.hparams["config"] = self.config.model_dump(mode="json")
        if "parameter_order" in record and "optimizer_states" in checkpoint:
            order, parameters = record["parameter_order"], dict(self.named_parameters())
            states = checkpoint["optimizer_states"]
            states[:] = [reorder_optimizer(state, order, parameters) for state in states]
        resuming = earlier is not None and self.trainer.state.fn == "fit"
        if resuming and self._strangers():
            raise InputError(
                "ckpt_path resumes a run, but these training patients are not that run's. To "
                "fine-tune on them, pass the checkpoint as start_from to from_datamodule."
            )
