"""Everything fitted before training, and its use on one patient."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hypersurv.core.columns import normal
from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError, listing
from hypersurv.core.origin import UNKNOWN, GeneValues, same_encoder, time_factor
from hypersurv.core.patient import MODALITIES, Patient, patient_number
from hypersurv.functional.curves import bin_edges, time_bins
from hypersurv.functional.likelihood import life_table_logits
from hypersurv.functional.ridge import cox_loss, ridge_fit, squared_loss
from hypersurv.inputs.base import Blocks, Fitted, Memo
from hypersurv.inputs.covariates import Covariate, fit_covariates
from hypersurv.inputs.genes import GeneInputs
from hypersurv.inputs.linear import COVARIATE_PRIOR, PRIORS, Design, LinearModel, slide_prior
from hypersurv.inputs.reports import EncodedReport, ReportInputs
from hypersurv.inputs.slides import SlideInputs, bag_moments, check_width
from hypersurv.text.lexicon import english, load_lexicon

# The share of the auxiliary score's variance that the modalities are not expected to explain.
_AUXILIARY_NOISE = 0.3


@dataclass
class Encoded:
    """A patient, ready for the network. The bag is still wherever the patient keeps it."""

    patient: Patient
    cohort: int
    patches: int
    genes: tuple[Tensor, Tensor] | None
    report: EncodedReport | None

    @property
    def modalities(self) -> list[str]:
        """What the patient has and the model reads."""
        present = (self.patches, self.genes, self.report)
        return [name for name, there in zip(MODALITIES, present, strict=True) if there]


class Inputs(Fitted):
    """Bins, scalers, vocabularies, encoder identities and the linear models.

    Attributes:
        edges: The bins' upper ends, in ``time_unit``.
        baseline: ``(cohorts, bins)`` hazard logits of the life table.
        clinical: A Cox model on the covariates. Its score is an offset to everything else.
        teacher: A Cox model on the auxiliary columns. In training its score is a second offset,
            which the modalities learn to predict; in prediction that guess takes its place.
        joint: The linear branch, a ridge Cox model on all modalities.
        seen: The numbers of the patients on whom anything was fitted.
    """

    cohorts: list[str]
    time_unit: str
    encoders: dict[str, str]
    report_tokens: int
    edges: Tensor = torch.zeros(0)
    baseline: Tensor = torch.zeros(0)
    slides: SlideInputs | None = None
    genes: GeneInputs | None = None
    reports: ReportInputs | None = None
    covariates: list[Covariate] = []
    auxiliary: list[Covariate] = []
    clinical: LinearModel | None = None
    teacher: LinearModel | None = None
    joint: LinearModel | None = None
    seen: Tensor = torch.zeros(0, dtype=torch.int64)

    @classmethod
    def fit(cls, patients: Sequence[Patient], config: HyperSurvConfig, linear: bool) -> Self:
        """Fit on training patients. ``linear`` asks for the linear branch too."""
        _check_training(patients)
        holders = {
            kind: [
                p for p in patients if kind in config.modalities and getattr(p, field) is not None
            ]
            for kind, field in (("slides", "slides"), ("genes", "genes"), ("reports", "report"))
        }
        origins = [patient.origin for patient in patients if patient.origin]
        self = cls(
            cohorts=list(dict.fromkeys(patient.cohort for patient in patients)),
            time_unit=origins[0].time_unit if origins else UNKNOWN,
            encoders={
                kind: next(
                    (e for p in holders[kind] if (e := _encoder(p, kind)) != UNKNOWN), UNKNOWN
                )
                for kind in ("slides", "reports")
            },
            report_tokens=config.report_tokens,
        )
        time, event, cohort = self.outcomes(patients)
        count = len(self.cohorts)
        self.edges = bin_edges(time, event, config.bins)
        bins = time_bins(time, self.edges)
        rows = [cohort == index for index in range(count)]
        tables = [life_table_logits(bins[r], event[r], len(self.edges)) for r in rows]
        self.baseline = torch.stack(tables)
        if group := holders["slides"]:
            self.slides = SlideInputs.fit(group, self._cohorts(group), count)
        if group := holders["genes"]:
            self.genes = GeneInputs.fit(group, self._cohorts(group), count, config.ungrouped_genes)
        if group := holders["reports"]:
            stored = next((origin.lexicon for origin in origins if origin.lexicon), english())
            lexicon = load_lexicon(config.lexicon) if config.lexicon else stored
            self.reports = ReportInputs.fit(
                group, self._cohorts(group), count, lexicon, config.lexical
            )
        self.covariates = fit_covariates(config.covariates, patients, cohort, count, required=True)
        if not (self.covariates or any(holders.values())):
            raise InputError(f"No training patient has {' or '.join(config.modalities)}.")
        labels = [n for n in config.auxiliary if normal(n) not in map(normal, config.covariates)]
        self.auxiliary = fit_covariates(labels, patients, cohort, count, required=False)
        self.fit_linear(patients, linear)
        return self

    def fit_linear(self, patients: Sequence[Patient], joint: bool = True) -> None:
        """Fit the Cox models on the covariates, on the auxiliary columns and on the modalities."""
        time, event, cohort = self.outcomes(patients)
        outcomes, count = (time.numpy(), event.numpy(), cohort.numpy()), len(self.cohorts)
        offset, taught = np.zeros((2, len(patients)))
        for name, columns in (("clinical", self.covariates), ("teacher", self.auxiliary)):
            if columns:
                blocks = [self.clinical_blocks(patient, columns) for patient in patients]
                design = Design(blocks, cohort, count, {c.name: COVARIATE_PRIOR for c in columns})
                free = ridge_fit(design, cox_loss(*outcomes, offset))
                setattr(self, name, design.model(free))
                taught = design.matvec(free)
                offset = offset + taught
        if joint:
            blocks = [self.blocks(self.encode(patient)) for patient in patients]
            priors = {name: prior for name, prior in PRIORS.items() if name != "slides"}
            if self.slides:
                design = Design(blocks, cohort, count, priors)
                others = design.matvec(ridge_fit(design, cox_loss(*outcomes, offset)))
                loss = cox_loss(*outcomes, offset + others)
                priors["slides"] = slide_prior(blocks, cohort, count, loss, event.numpy())
            design = Design(blocks, cohort, count, priors)
            free = ridge_fit(design, cox_loss(*outcomes, offset))
            if self.auxiliary and (spread := taught.var()) > 0:
                variance = sum(prior.variance for prior in PRIORS.values())
                stretch = (variance / spread) ** 0.5
                precision = (taught != 0) / (_AUXILIARY_NOISE * variance)
                free += ridge_fit(design, squared_loss(taught * stretch, precision)) / stretch
            self.joint = design.model(free)
        numbers = torch.tensor([patient_number(patient.id) for patient in patients])
        self.seen = torch.cat([self.seen, numbers]).unique()

    def cohort_of(self, patient: Patient) -> int:
        """Whose scalers and baseline hazard a patient gets."""
        if len(self.cohorts) == 1:
            return 0
        if patient.cohort not in self.cohorts:
            raise InputError(
                f"The model was trained on {listing(self.cohorts)}, not on {patient.cohort!r}. "
                "Say which of them these patients belong with (--as-cohort, or Patient.cohort)."
            )
        return self.cohorts.index(patient.cohort)

    def _cohorts(self, patients: Sequence[Patient]) -> Tensor:
        return torch.tensor([self.cohort_of(patient) for patient in patients], dtype=torch.int64)

    def outcomes(self, patients: Sequence[Patient]) -> tuple[Tensor, Tensor, Tensor]:
        """Times in the model's unit (NaN without an outcome), events, and cohorts."""
        time = [torch.nan if p.time is None else p.time * self._to_unit(p) for p in patients]
        event = torch.tensor([bool(patient.event) for patient in patients], dtype=torch.bool)
        return torch.tensor(time, dtype=torch.float64), event, self._cohorts(patients)

    def _to_unit(self, patient: Patient) -> float:
        return time_factor(patient.origin.time_unit, self.time_unit) if patient.origin else 1.0

    @functools.cached_property
    def memo(self) -> Memo:
        """Encoded genes and reports, so that each epoch does not repeat the work."""
        return Memo()

    def encode(self, patient: Patient) -> Encoded:
        """Check and standardise what the patient has and the model knows."""
        encoded = Encoded(patient, cohort := self.cohort_of(patient), 0, None, None)
        if self.slides and patient.slides is not None:
            self._check_encoder(patient, "slides")
            check_width(patient, "slide", patient.slides.shape[1], len(self.slides.mean))
            encoded.patches = patient.patches
        if self.genes and patient.genes is not None:
            encode = functools.partial(self.genes.encode, patient, cohort)
            if isinstance(patient.genes, GeneValues):
                key = (cohort, id(patient.genes.panel))
                encoded.genes = self.memo.get(patient.genes.values, key, encode)
            else:
                encoded.genes = encode()
        if self.reports and patient.report is not None:
            self._check_encoder(patient, "reports")
            read = functools.partial(self.reports.encode, patient, cohort, self.report_tokens)
            state = (cohort, patient.text, patient.spans, id(patient.negated))
            encoded.report = self.memo.get(patient.report, state, read)
        return encoded

    def _check_encoder(self, patient: Patient, kind: str) -> None:
        theirs, ours = _encoder(patient, kind), self.encoders[kind]
        if UNKNOWN not in (theirs, ours) and not same_encoder(theirs, ours):
            raise InputError(
                f"The {kind} of {patient.cohort} were encoded by {theirs!r}, but the model's by "
                f"{ours!r}. Build the cohort with the model's encoder."
            )

    def blocks(self, encoded: Encoded) -> Blocks:
        """The linear branch's features."""
        blocks = dict(encoded.report.blocks) if encoded.report else {}
        if encoded.genes:
            blocks["genes"] = encoded.genes[0]
        if self.slides and encoded.patches:
            mean = bag_moments(encoded.patient)[0].float()
            blocks["slides"] = self.slides.pooled(mean, encoded.cohort)
        return blocks

    def clinical_blocks(self, patient: Patient, columns: Sequence[Covariate]) -> Blocks:
        """The features of those ``columns`` that the patient has."""
        found = {column.name: column(patient, self.cohort_of(patient)) for column in columns}
        return {name: values for name, values in found.items() if values is not None}

    def linear(self, encoded: Encoded) -> float:
        """The linear branch's log hazard ratio, zero without that branch."""
        return self.joint(self.blocks(encoded), encoded.cohort) if self.joint else 0.0

    def offset(self, patient: Patient) -> float:
        """The covariates' log hazard ratio."""
        blocks = self.clinical_blocks(patient, self.covariates)
        return self.clinical(blocks, self.cohort_of(patient)) if self.clinical else 0.0

    def taught(self, patient: Patient) -> float:
        """The auxiliary columns' log hazard ratio, NaN if the patient has none of them."""
        blocks = self.clinical_blocks(patient, self.auxiliary)
        return self.teacher(blocks, self.cohort_of(patient)) if self.teacher and blocks else np.nan


def _encoder(patient: Patient, kind: str) -> str:
    if patient.origin is None:
        return UNKNOWN
    return patient.origin.slide_encoder if kind == "slides" else patient.origin.text_encoder


def _check_training(patients: Sequence[Patient]) -> None:
    if not patients:
        raise InputError("There are no training patients.")
    if strays := {type(p).__name__ for p in patients if not isinstance(p, Patient)}:
        raise InputError(f"The training data must be Patient objects, not {listing(strays)}.")
    if unknown := [patient.id for patient in patients if patient.time is None]:
        raise InputError(f"Training needs outcomes, and these have none: {listing(unknown)}.")
