"""The simple models that every study is shown beside, fitted on the same patients."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv
from torch import Tensor

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.patient import Patient, report_mean
from hypersurv.linear.branch import LinearBranch
from hypersurv.linear.design import LinearModel, mean_square, stack_rows
from hypersurv.preprocessing.base import Blocks, Fitted, Scaler
from hypersurv.preprocessing.fitted import Inputs, usable_modalities
from hypersurv.preprocessing.reports import Vocabulary
from hypersurv.text.reading import plain_terms

_COMPONENTS = 32
_PENALTY, _COVARIATE_PENALTY = 300.0, 1.0


class Baselines(Fitted):
    """Ridge Cox on each modality and on the covariates, their sum, and the joint linear model.

    They have inputs of their own, so they are as strong whatever the network's config.
    """

    inputs: Inputs
    linear: LinearBranch
    genes: Scaler | None = None
    words: Vocabulary | None = None
    simple: LinearModel = LinearModel(weights={}, intercepts={})

    @classmethod
    def fit(cls, patients: Sequence[Patient], config: HyperSurvConfig) -> Self:
        """From all the patients who are not held out."""
        stated = config.model_dump(include={"modalities", "covariates", "lexicon"})
        stated |= {"auxiliary": config.auxiliary} if config.auxiliary else {}
        strongest = HyperSurvConfig(**stated)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Training goes without the auxiliary")
            inputs = Inputs.fit(patients, strongest, usable_modalities(patients, strongest))
        # The age-and-stage baseline stands in every study, but is a label only where it is asked.
        labelled = inputs if config.auxiliary else inputs.model_copy(update={"auxiliary": []})
        self = cls(inputs=inputs, linear=LinearBranch.fit(labelled, patients, strongest, True))
        time, event, cohort = inputs.outcomes(patients)
        count = len(inputs.cohorts)
        if inputs.genes:
            rows = [row for row, patient in enumerate(patients) if patient.genes is not None]
            values = torch.stack([inputs.genes.align(patients[row]) for row in rows])
            self.genes = Scaler.fit(values, cohort[rows], count)
            del values
        if inputs.reports:
            texts = [plain_terms(p.text, inputs.reports.lexicon) for p in patients if p.text]
            self.words = Vocabulary.fit(texts)
        blocks = [self._blocks(patient) for patient in patients]
        for index in range(count):
            for name in (*inputs.modalities, "covariates"):
                rows = [r for r, own in enumerate(blocks) if name in own and cohort[r] == index]
                if len(rows) > 2 and event[rows].any():
                    matrix = stack_rows([blocks[row][name] for row in rows])
                    outcomes = Surv.from_arrays(event[rows].numpy(), time[rows].numpy())
                    mean = matrix.mean(axis=0)
                    weights = _ridge_cox(matrix, outcomes, reduce=name != "covariates")
                    self.simple.put(name, index, count, weights, mean)
        return self

    def _blocks(self, patient: Patient) -> Blocks:
        inputs = self.inputs
        encoded = inputs.encode(patient)
        blocks = {
            n: block
            for n, block in inputs.blocks(encoded).items()
            if n in ("slides", *inputs.extras)
        }
        if inputs.genes and self.genes and encoded.genes:
            blocks["genes"] = self.genes(inputs.genes.align(patient), encoded.cohort)
        if inputs.reports and self.words and encoded.report:
            if not len(self.words.keys):
                blocks["reports"] = report_mean(patient)
            elif words := self.words(plain_terms(patient.text or "", inputs.reports.lexicon)):
                blocks["reports"] = words
        columns = inputs.covariates or inputs.auxiliary
        if known := inputs.clinical_blocks(patient, columns):
            parts = [known.get(c.name, torch.zeros(c.width)) for c in columns]
            blocks["covariates"] = torch.cat([part for part in parts if isinstance(part, Tensor)])
        return blocks

    @property
    def covariate_names(self) -> list[str]:
        """The columns of the covariates' baseline: the model's, or else its auxiliary ones."""
        return [column.name for column in self.inputs.covariates or self.inputs.auxiliary]

    def risks(self, patients: Sequence[Patient]) -> dict[str, NDArray[np.float64]]:
        """Each baseline's log hazard ratios. A modality that a patient lacks adds nothing."""
        inputs = self.inputs
        terms = [self.simple.terms(self._blocks(p), inputs.cohort_of(p)) for p in patients]
        names = [n for n in (*inputs.modalities, "covariates") if any(n in own for own in terms)]
        risks = {name: np.array([own.get(name, 0.0) for own in terms]) for name in names}
        summed = [risks[name] for name in names if name != "covariates" or inputs.covariates]
        if len(summed) > 1:
            risks["sum"] = np.sum(summed, axis=0)
        risks["joint_linear"] = np.array(
            [
                self.linear.score(inputs, inputs.encode(p)) + self.linear.offset(inputs, p)
                for p in patients
            ]
        )
        return risks


def _ridge_cox(matrix: Any, outcomes: NDArray[Any], reduce: bool) -> NDArray[np.float64]:
    """scikit-survival's weights, on leading components of mean variance 1 if ``reduce``.

    The matrix may be overwritten, as a copy of a large one takes gigabytes.
    """
    if mean_square(matrix) - np.square(matrix.mean(axis=0)).sum() < 1e-9:
        return np.zeros(matrix.shape[1])
    if reduce and matrix.shape[1] > 1:
        count = min(_COMPONENTS, min(matrix.shape) - 1)
        found = PCA(count, copy=False, svd_solver="arpack", random_state=0)
        scores = found.fit_transform(matrix)
        spread = np.sqrt(found.explained_variance_.mean())
        scores, axes = scores / spread, found.components_.T / spread
    else:
        axes = np.eye(matrix.shape[1])
        scores = matrix @ axes
    penalty = _PENALTY if reduce else _COVARIATE_PENALTY
    model = CoxPHSurvivalAnalysis(alpha=penalty).fit(scores - scores.mean(axis=0), outcomes)
    return np.asarray(axes @ model.coef_)
