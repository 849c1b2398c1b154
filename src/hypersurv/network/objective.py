"""The survival loss on a model's scores, with the auxiliary labels wrapped round it."""

import torch
from torch import Tensor

from hypersurv.core.errors import InputError
from hypersurv.core.features import Outcomes
from hypersurv.core.processes import processes
from hypersurv.losses.base import SurvivalLoss
from hypersurv.network.distributed import whole_batch
from hypersurv.network.hazard import Hazard, Scores
from hypersurv.network.prepared import Prepared


def to_scores(outputs: Tensor, prepared: Prepared, guesses: bool) -> tuple[Scores, Tensor]:
    """A model's ``(parts, outputs)`` answer as scores, and each part's auxiliary squared error.

    With ``guesses``, the last output is a guess at the auxiliary score. It is added to the others,
    but in training the true score takes its place where that is known.
    """
    offset, linear, target = prepared.priors
    error = torch.zeros_like(outputs[:, 0])
    if guesses:
        target, guess = target[prepared.owner], outputs[:, -1]
        known = torch.where(target.isnan(), guess, target)
        outputs, error = outputs[:, :-1] + known[:, None], (guess - known).square()
    cohort = prepared.outcomes.cohort
    return Scores(outputs, prepared.owner, prepared.weight, offset, linear, cohort), error


def loss_columns(
    loss: SurvivalLoss, hazard: Hazard, scores: Scores, outcomes: Outcomes, share: Tensor | float
) -> dict[str, Tensor]:
    """What a loss may ask for: a row for each micro-batch if it is separable, else each patient."""
    columns = outcomes._asdict()
    if "risk" in loss.wanted:
        columns["risk"] = scores.blended(share)
    if loss.separable:
        columns = {name: values[scores.owner] for name, values in columns.items()}
    if loss.learns_hazards:
        logits = hazard.logits(scores, share)
        columns["logits"] = logits if loss.separable else scores.by_patient(logits)
    return columns


def survival_loss(
    loss: SurvivalLoss, hazard: Hazard, scores: Scores, outcomes: Outcomes, share: Tensor | float
) -> Tensor:
    """``(n,)`` each patient's loss. One that is not separable is the same for all of them.

    In training, such a loss sees the patients of all processes.
    """
    columns = loss_columns(loss, hazard, scores, outcomes, share)
    if loss.separable:
        return scores.by_patient(loss(columns))
    return loss(whole_batch(columns) if hazard.training else columns).expand(len(outcomes.time))


def check_batch_size(loss: SurvivalLoss, batch_size: int, devices: int | None = None) -> None:
    """Refuse steps from which the loss can learn nothing."""
    total = batch_size * (devices or processes())
    if total < loss.min_batch:
        raise InputError(
            f"The loss {loss.name!r} compares patients with one another, so a batch size of "
            f"{total} gives it nothing to learn from. Use batch_size={loss.min_batch} at the very "
            "least, or loss='nll'. Accumulating gradients does not widen its risk set."
        )
