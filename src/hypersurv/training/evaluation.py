"""An evaluation epoch's patients: each once, whatever the devices and the sampler did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from hypersurv.core.batch import Batch
from hypersurv.core.errors import InputError, listing
from hypersurv.core.features import Outcomes
from hypersurv.core.processes import gather_objects
from hypersurv.metrics.whole_set import once_each
from hypersurv.network.hazard import Scores
from hypersurv.network.network import HyperSurvNetwork
from hypersurv.preprocessing.roster import Fingerprint
from hypersurv.training.evidence import Evidence


class Pairs(NamedTuple):
    """The patients with slides and a report: their rows, and their two embeddings for BSS."""

    rows: Tensor
    observer: Tensor
    reference: Tensor


class Step(NamedTuple):
    """What scoring needs of one batch. It stays on the device until the epoch ends."""

    ids: Tensor
    scores: Scores
    outcomes: Outcomes
    other_losses: Tensor
    pairs: Pairs | None
    names: list[Any]
    fingerprints: list[Fingerprint]


def evaluate_step(network: HyperSurvNetwork, batch: Batch) -> Step:
    """Run a batch in evaluation mode."""
    if unknown := [patient.id for patient in batch if patient.time is None]:
        raise InputError(f"Scoring needs outcomes, and these have none: {listing(unknown)}.")
    prepared = network.prepare(batch)
    output = network(batch.attach(prepared, network.collator(network.training).key))
    observed = network.runner(prepared).observe() if len(prepared.paired) else None
    pairs = None
    if observed is not None:
        pairs = Pairs(prepared.paired, observed[prepared.paired].float(), prepared.reference)
    others = output.terms["loss"] - output.terms[network.survival_loss.name]
    names, fingerprints = [patient.id for patient in batch], prepared.layout.fingerprints
    return Step(batch.ids, output.scores, prepared.outcomes, others, pairs, names, fingerprints)


@dataclass
class Evaluation:
    """All the steps of all processes, on the CPU. ``rows`` are the patients that count."""

    whole: Step
    rows: Tensor

    @classmethod
    def gather(cls, steps: Sequence[Step]) -> "Evaluation | None":
        """The same on every process; ``None`` without any patient."""
        own = apply_to_collection(list(steps), Tensor, lambda x: x.detach().cpu())
        steps = [step for shard in gather_objects(own) for step in shard]
        if not steps:
            return None
        pairs, start = [], 0
        for step in steps:
            if step.pairs:
                pairs.append(step.pairs._replace(rows=step.pairs.rows + start))
            start += len(step.ids)
        whole = Step(
            torch.cat([step.ids for step in steps]),
            Scores.joined([step.scores for step in steps]),
            Outcomes(*map(torch.cat, zip(*(step.outcomes for step in steps), strict=True))),
            torch.cat([step.other_losses for step in steps]),
            Pairs(*map(torch.cat, zip(*pairs, strict=True))) if pairs else None,
            [name for step in steps for name in step.names],
            [fingerprint for step in steps for fingerprint in step.fingerprints],
        )
        return cls(whole, once_each(whole.ids, [], [whole.outcomes.time, whole.outcomes.event]))

    @property
    def names(self) -> list[Any]:
        """The patients' identifiers."""
        return [self.whole.names[row] for row in self.rows.tolist()]

    @property
    def fingerprints(self) -> list[Fingerprint]:
        """What the roster knows them by."""
        return [self.whole.fingerprints[row] for row in self.rows.tolist()]

    @property
    def scores(self) -> Scores:
        """Their scores."""
        return self.whole.scores.of(self.rows)

    @property
    def outcomes(self) -> Outcomes:
        """Their outcomes."""
        return Outcomes(*(column[self.rows] for column in self.whole.outcomes))

    @property
    def pairs(self) -> Pairs | None:
        """Those of them who have both embeddings, by their place in ``rows``."""
        if not (pairs := self.whole.pairs):
            return None
        place = torch.full((len(self.whole.ids),), -1).index_put(
            (pairs.rows,), torch.arange(len(pairs.rows))
        )
        place = place[self.rows]
        found = place[place >= 0]
        return Pairs((place >= 0).nonzero()[:, 0], pairs.observer[found], pairs.reference[found])

    def keep(self, flags: Sequence[bool]) -> "Evaluation":
        """Some of the patients."""
        return Evaluation(self.whole, self.rows[torch.tensor(flags)])

    def evidence(self) -> Evidence:
        """What they say of the network."""
        scores, outcomes = self.scores, self.outcomes
        known = (outcomes.time, outcomes.event, outcomes.cohort)
        return Evidence(scores.single(), scores.linear, scores.offset, *known)
