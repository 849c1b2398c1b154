"""Which weights a fit ends with: a running average, at the epoch that validated best."""

import math
from typing import Any

import lightning as L
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from hypersurv.core.errors import warn
from hypersurv.core.features import Outcomes
from hypersurv.core.processes import gather_objects
from hypersurv.network.hazard import Scores
from hypersurv.network.network import HyperSurvNetwork
from hypersurv.training.evidence import Evidence
from hypersurv.training.patients import training_patients

State = dict[str, Tensor]
# The average forgets faster at first, so that it is not held back by the initial weights.
_WARM_UP_STEPS = 9


class Selection(L.Callback):
    """Averages the weights, lets validation choose the network's share, and keeps the best epoch.

    From the start of a validation, or the end of an epoch, until the next step, the module holds
    the averaged weights. So a checkpoint holds the model whose scores were logged beside it. The
    last validation of a fit puts back the best epoch's model, and logs its scores.

    Lightning's ``WeightAveraging`` and ``EarlyStopping`` do a part of this each, but cannot end a
    fit on the best of the averaged models.
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._average: list[Tensor] = []
        self._steps = 0
        self._saved: set[str] = set()
        self._paused: State = {}
        self._best: State = {}
        self._best_scores: dict[str, float] = {}
        self._best_misfit, self._waited = math.inf, 0
        self._settled = False
        self._training: tuple[Scores, Outcomes] | None = None

    def state_dict(self) -> dict[str, Any]:
        names = ("average", "steps", "paused", "best", "best_scores", "best_misfit", "waited")
        return {name: getattr(self, f"_{name}") for name in names}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, value in state_dict.items():
            setattr(self, f"_{name}", value)

    def setup(self, trainer: L.Trainer, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._reset()

    def on_fit_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        patience = pl_module.network.config.patience
        if patience is not None and self._waited >= patience:  # Resumed after it had stopped.
            trainer.should_stop = True

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._average = [tensor.to(pl_module.device) for tensor in self._average]
        network = pl_module.network
        chooses = network.linear.joint is not None and network.config.linear_weight is None
        if chooses and not (trainer.enable_validation and any(trainer.num_val_batches)):
            warn(
                "There are no validation patients to say when to stop and how much the network "
                f"counts, so its share is a cautious {network.network_share:.2f}. Give some, or "
                "set linear_weight."
            )

    def on_train_batch_start(self, trainer: L.Trainer, pl_module: Any, *_: Any) -> None:
        if self._paused:
            pl_module.load_state_dict(self._paused)
        self._paused, self._settled = {}, False

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, *_: Any) -> None:
        decay = pl_module.network.config.averaging
        if not decay or trainer.global_step == self._steps:
            return
        self._steps = trainer.global_step
        weights = self._averaged(pl_module)
        if not self._average:
            self._average = [tensor.clone() for tensor in weights]
        decay = min(decay, self._steps / (self._steps + _WARM_UP_STEPS))
        get_ema_multi_avg_fn(decay)(self._average, weights, None)

    def on_validation_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._settle(trainer, pl_module)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._settle(trainer, pl_module)

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._restore_best(pl_module)
        for table in gather_objects(pl_module.network.roster.table()):
            pl_module.network.roster.merge(table)

    def _settle(self, trainer: L.Trainer, module: Any) -> None:
        """Put the averaged weights in place, with the baseline hazard that goes with them."""
        if self._settled:
            return
        self._settled = True
        if self._average:
            self._paused = self._paused or _snapshot(module)
            for tensor, average in zip(self._averaged(module), self._average, strict=True):
                tensor.copy_(average)
        if not module.network.survival_loss.learns_hazards:
            self._training = _training_scores(trainer, module.network)
            self._fit_baseline(module.network)

    def _averaged(self, module: Any) -> list[Tensor]:
        """The weights, and the model's running statistics, which must go with them."""
        model = module.network.model
        self._saved = self._saved or set(model.state_dict())
        buffers = [x for name, x in model.named_buffers() if name in self._saved]
        running = [x for x in buffers if x.is_floating_point()]
        return [tensor.detach() for tensor in (*module.parameters(), *running)]

    def _fit_baseline(self, network: HyperSurvNetwork) -> None:
        if self._training:
            scores, outcomes = self._training
            network.hazard.fit_breslow(scores.blended(network.network_share), outcomes)

    def choose_share(self, network: HyperSurvNetwork, evidence: Evidence) -> None:
        """Set the network's share from this validation, unless the config states it."""
        if network.linear.joint is not None and network.config.linear_weight is None:
            network.hazard.share.fill_(evidence.share(network.config))
            self._fit_baseline(network)

    def review(
        self, trainer: L.Trainer, module: Any, evidence: Evidence, scores: dict[str, float]
    ) -> dict[str, float]:
        """Note a validation's model if it is the best, and return the scores to log."""
        config, epoch = module.network.config, trainer.current_epoch + 1
        scores = scores | {"epoch": epoch}
        patience = config.patience
        if patience is None or epoch < config.earliest_epoch or not evidence.event.any():
            return scores
        misfit = evidence.misfit(1.0)
        self._waited += 1
        if misfit < self._best_misfit:
            self._best, self._best_scores = _snapshot(module), scores
            self._best_misfit, self._waited = misfit, 0
        if self._waited >= patience and epoch >= (trainer.min_epochs or 0):
            trainer.should_stop = True
        last_epoch = trainer.is_last_batch and epoch == trainer.max_epochs
        if trainer.should_stop or last_epoch or trainer.global_step == trainer.max_steps:
            self._restore_best(module)
            return self._best_scores or scores
        return scores

    def _restore_best(self, module: Any) -> None:
        if self._best:
            self._paused = self._paused or _snapshot(module)
            module.load_state_dict(self._best)


def _snapshot(module: torch.nn.Module) -> State:
    return {name: tensor.detach().clone() for name, tensor in module.state_dict().items()}


def _training_scores(trainer: L.Trainer, network: HyperSurvNetwork) -> tuple[Scores, Outcomes]:
    """Every training patient's scores in evaluation mode. The processes share the work."""
    patients, loader = training_patients(trainer), trainer.train_dataloader
    own = patients[trainer.global_rank :: trainer.world_size]
    batches: DataLoader[Any] = DataLoader(
        own,  # type: ignore[arg-type]
        batch_size=getattr(loader, "batch_size", None) or network.config.batch_size,
        num_workers=getattr(loader, "num_workers", 0),
        collate_fn=network.collator(),
        generator=torch.Generator(),
    )
    with trainer.precision_plugin.forward_context():
        found = [network.scores(batch).cpu() for batch in batches]
    shards = gather_objects((found, network.inputs.outcomes(own)))
    time, event, cohort = map(torch.cat, zip(*(outcomes for _, outcomes in shards), strict=True))
    scores = Scores.joined([scores for shard, _ in shards for scores in shard])
    return scores, Outcomes(time, event, time, cohort)
