"""The Cox models on the covariates, on the auxiliary columns and on the modalities."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.patient import Patient
from hypersurv.functional.ridge import Loss, Vector, cox_loss, ridge_fit, squared_loss
from hypersurv.linear.design import Design, LinearModel, Prior
from hypersurv.linear.evidence import supported_prior
from hypersurv.preprocessing.base import Blocks, Fitted
from hypersurv.preprocessing.fitted import Encoded, Inputs

_BLOCKS = ("genes", "terms", "facts", "grams", "affirmed", "negated", "slides")


class LinearBranch(Fitted):
    """Three ridge Cox models, each of which may be absent.

    Attributes:
        clinical: On the covariates. Its score is an offset to everything else.
        auxiliary: On the auxiliary columns. In training its score is a second offset, which the
            modalities learn to predict; in prediction that guess takes its place.
        joint: On all modalities: the branch that is blended with the network.
        earlier: By block, the weights of a pretrained branch, which are ``joint``'s prior mean.
        trust: By block, the factor on those weights that the training patients supported.
        identity: Names this fit, and so the inputs under it. Prepared batches carry it.
    """

    clinical: LinearModel | None = None
    auxiliary: LinearModel | None = None
    joint: LinearModel | None = None
    earlier: dict[str, Tensor] = {}
    trust: dict[str, float] = {}
    identity: str = Field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def fit(
        cls,
        inputs: Inputs,
        patients: Sequence[Patient],
        config: HyperSurvConfig,
        joint: bool,
        earlier: Mapping[str, Tensor] | None = None,
    ) -> Self:
        """Fit on training patients. ``joint`` asks for the model on the modalities too."""
        self = cls(earlier=dict(earlier or {}))
        time, event, cohort = inputs.outcomes(patients)

        def partial_likelihood(offset: Vector) -> Loss:
            return cox_loss(time.numpy(), event.numpy(), cohort.numpy(), offset)

        prior = Prior(*config.linear_priors["covariates"])
        offset, scores = np.zeros((2, len(patients)))
        for name, columns in (("clinical", inputs.covariates), ("auxiliary", inputs.auxiliary)):
            if columns:
                blocks = [inputs.clinical_blocks(patient, columns) for patient in patients]
                priors = {column.name: prior for column in columns}
                design = Design(blocks, cohort, len(inputs.cohorts), priors)
                free = ridge_fit(design, partial_likelihood(offset))
                setattr(self, name, design.model(free))
                scores = design.matvec(free)
                offset = offset + scores
        if joint:
            target = scores if inputs.auxiliary else np.zeros(len(patients))
            self._fit_joint(inputs, patients, config, partial_likelihood, offset, target)
        return self

    def _fit_joint(
        self,
        inputs: Inputs,
        patients: Sequence[Patient],
        config: HyperSurvConfig,
        partial_likelihood: Callable[[Vector], Loss],
        offset: Vector,
        auxiliary_target: Vector,
    ) -> None:
        _, event, cohort = inputs.outcomes(patients)
        count = len(inputs.cohorts)
        blocks = [inputs.blocks(inputs.encode(patient)) for patient in patients]
        usual = {name: Prior(*prior) for name, prior in config.linear_priors.items()}
        priors = {name: usual[name] for name in _BLOCKS if name != "slides"}
        if uncertain := [*(["slides"] if inputs.slides else []), *inputs.extras]:
            design = Design(blocks, cohort, count, priors)
            others = design.matvec(ridge_fit(design, partial_likelihood(offset)))
            loss = partial_likelihood(offset + others)
            for name in uncertain:
                start = usual.get(name, usual["extras"])
                priors[name] = supported_prior(name, start, blocks, cohort, loss, event.numpy())
        carried = self._trusted(
            blocks, cohort, config, partial_likelihood, offset - auxiliary_target
        )
        design = Design(blocks, cohort, count, priors)
        spread = auxiliary_target.var()
        # The pretrained score stands for the auxiliary score too, and is shared out between them.
        slope = auxiliary_target @ carried / max(float(carried @ carried), 1e-12)
        explained = float(np.clip(slope, 0, 1))
        free = ridge_fit(design, partial_likelihood(offset + (1 - explained) * carried))
        if spread > 0:
            variance = sum(usual[name].variance for name in _BLOCKS)
            stretch = (variance / spread) ** 0.5
            precision = (auxiliary_target != 0) / (config.auxiliary_noise * variance)
            rest = auxiliary_target - explained * carried
            free += ridge_fit(design, squared_loss(rest * stretch, precision)) / stretch
        self.joint = design.model(free, {n: self.trust[n] * self.earlier[n] for n in self.trust})

    def _trusted(
        self,
        blocks: Sequence[Blocks],
        cohort: Tensor,
        config: HyperSurvConfig,
        partial_likelihood: Callable[[Vector], Loss],
        offset: Vector,
    ) -> Vector:
        """Settle how far each pretrained block is trusted, and return the patients' scores."""
        if not self.earlier:
            return np.zeros(len(blocks))
        model = LinearModel(
            weights={name: weights[None] for name, weights in self.earlier.items()},
            intercepts={name: torch.zeros(1) for name in self.earlier},
        )
        terms = [model.terms(own, 0) for own in blocks]
        scores = torch.tensor([[own.get(n, math.nan) for n in self.earlier] for own in terms])
        for index in cohort.unique():
            scores[cohort == index] -= scores[cohort == index].nanmean(dim=0)
        columns = scores.nan_to_num(0).double().numpy()
        # One factor for all the blocks and one for each, both normal about the expected trust.
        mean, spread = config.pretrained_trust
        mixing = spread / 2**0.5 * np.c_[np.ones(len(self.earlier)), np.eye(len(self.earlier))]
        free = ridge_fit(columns @ mixing, partial_likelihood(offset + mean * columns.sum(axis=1)))
        trust = (mean + mixing @ free).clip(min=0)
        self.trust = dict(zip(self.earlier, trust.tolist(), strict=True))
        return np.asarray(columns @ trust)

    def score(self, inputs: Inputs, encoded: Encoded, bag: Tensor | None = None) -> float:
        """The joint model's log hazard ratio, zero without one."""
        return self.joint(inputs.blocks(encoded, bag), encoded.cohort) if self.joint else 0.0

    def offset(self, inputs: Inputs, patient: Patient) -> float:
        """The covariates' log hazard ratio."""
        if not self.clinical:
            return 0.0
        blocks = inputs.clinical_blocks(patient, inputs.covariates)
        return self.clinical(blocks, inputs.cohort_of(patient))

    def auxiliary_target(self, inputs: Inputs, patient: Patient) -> float:
        """The auxiliary columns' log hazard ratio, NaN if the patient has none of them."""
        model, cohort = self.auxiliary, inputs.cohort_of(patient)
        if not model:
            return math.nan

        def compute() -> float:
            blocks = inputs.clinical_blocks(patient, inputs.auxiliary)
            return model(blocks, cohort) if blocks else math.nan

        cells = tuple(column.cell(patient, cohort) for column in inputs.auxiliary)
        return inputs.memo.get(patient, (self.identity, cohort, cells), compute)
