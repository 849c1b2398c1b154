"""Reports: clause tokens that know negation and relevance, and lexical features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError
from hypersurv.core.patient import Patient
from hypersurv.preprocessing.base import Blocks, Fitted, Scaler, Sparse, inverse
from hypersurv.preprocessing.slides import check_width
from hypersurv.text.clauses import assign_tokens
from hypersurv.text.lexicon import Lexicon
from hypersurv.text.reading import Counts, Reading, read_report

AFFIRMED, NEGATED = 2, 3
"""The kinds of the clauses about the tumour. The others are 0 and 1."""
_FEWEST_REPORTS = 5


class Vocabulary(Fitted):
    """TF-IDF over the hashed terms that at least five training reports hold."""

    keys: Tensor
    rarity: Tensor

    @classmethod
    def fit(cls, reports: Sequence[Counts]) -> Self:
        """From each training report's terms."""
        every = np.concatenate([np.zeros(0, np.int32), *(report.keys for report in reports)])
        keys, counts = np.unique(every, return_counts=True)
        common = counts >= _FEWEST_REPORTS
        rarity = 1 + np.log((1 + len(reports)) / (1 + counts[common]))
        return cls(keys=torch.from_numpy(keys[common]), rarity=torch.from_numpy(rarity).float())

    def joined(self, earlier: "Vocabulary") -> "Vocabulary":
        """With an earlier model's terms too, which keep the rarity that they had there."""
        keys, first = np.unique(torch.cat([earlier.keys, self.keys]).numpy(), return_index=True)
        rarity = torch.cat([earlier.rarity, self.rarity])[first]
        return Vocabulary(keys=torch.from_numpy(keys), rarity=rarity)

    def __call__(self, report: Counts) -> Sparse | None:
        keys = self.keys.numpy()
        if not len(keys):
            return None
        places = keys.searchsorted(report.keys).clip(max=len(keys) - 1)
        known = keys[places] == report.keys
        if not known.any():
            return None
        indices = torch.from_numpy(places[known])
        weights = torch.from_numpy(report.weights[known]) * self.rarity[indices]
        return Sparse(indices, weights / weights.norm(), len(keys))


@dataclass
class EncodedReport:
    """A report's standardised tokens, their kinds, each clause's token, and its features."""

    tokens: Tensor
    kinds: Tensor
    token_of_clause: Tensor
    blocks: Blocks

    @property
    def negated(self) -> Tensor:
        """For each clause, whether it was read as a denial."""
        return self.kinds[self.token_of_clause] % 2 == 1


class ReportInputs(Fitted):
    """The training clauses' mean and inverse spread, vocabularies, and a scaler for facts."""

    lexicon: Lexicon
    mean: Tensor
    scale: Tensor
    terms: Vocabulary
    grams: Vocabulary
    facts: Scaler | None
    negation: bool = True

    @classmethod
    def fit(
        cls,
        patients: Sequence[Patient],
        cohort: Tensor,
        cohorts: int,
        lexicon: Lexicon,
        config: HyperSurvConfig,
    ) -> Self:
        """From patients with reports."""
        moments: list[Tensor] = []
        for patient in patients:
            rows = _clauses(patient).detach()
            moments.append(torch.stack([rows.mean(dim=0), rows.square().mean(dim=0)]))
            check_width(patient, "report", rows.shape[1], moments[0].shape[1])
        mean, square = torch.stack(moments).double().mean(dim=0)
        written = [i for i, patient in enumerate(patients) if config.lexical and patient.text]
        readings = [_read(patients[index], lexicon) for index in written]
        facts = torch.from_numpy(np.array([reading.facts for reading in readings]))
        return cls(
            lexicon=lexicon,
            negation=config.negation,
            mean=mean.float(),
            scale=inverse((square - mean**2).clamp_min(0).sqrt(), mean),
            terms=Vocabulary.fit([reading.terms for reading in readings]),
            grams=Vocabulary.fit([reading.grams for reading in readings]),
            facts=Scaler.fit(facts, cohort[written], cohorts) if facts.numel() else None,
        )

    def encode(self, patient: Patient, cohort: int, budget: int) -> EncodedReport:
        """A report as at most ``budget`` tokens."""
        rows = _clauses(patient)
        check_width(patient, "report", rows.shape[1], len(self.mean))
        rows = (rows - self.mean) * self.scale
        reading = _read(patient, self.lexicon) if patient.text else None
        kinds = torch.full((len(rows),), AFFIRMED)
        if self.negation and reading and patient.spans:
            kinds = torch.from_numpy(reading.kinds)
        elif self.negation and patient.negated is not None:
            kinds += torch.as_tensor(patient.negated).bool().cpu()
        found: dict[str, Tensor | Sparse | None] = {
            name: F.normalize(rows.detach()[kinds == kind].mean(dim=0), dim=0)
            for name, kind in (("affirmed", AFFIRMED), ("negated", NEGATED))
            # The terms say the same, and measure better. These stand in where there are none.
            if (kinds == kind).any() and not len(self.terms.keys)
        }
        if reading:
            found |= {"terms": self.terms(reading.terms), "grams": self.grams(reading.grams)}
        if reading and self.facts:
            found["facts"] = self.facts(torch.from_numpy(reading.facts), cohort)
        token = torch.from_numpy(assign_tokens(kinds.numpy(), budget))
        sizes = token.bincount()
        tokens = rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, token, rows)
        blocks = {name: block for name, block in found.items() if block is not None}
        token_kinds = torch.zeros_like(sizes).scatter_(0, token, kinds)
        return EncodedReport(tokens / sizes[:, None], token_kinds, token, blocks)


def _clauses(patient: Patient) -> Tensor:
    rows = torch.as_tensor(patient.report).cpu().float()
    if not rows.sum().isfinite():
        raise InputError(f"Patient {patient.id}: the report's embeddings hold NaN or infinity.")
    return rows


def _read(patient: Patient, lexicon: Lexicon) -> Reading:
    return read_report(patient.text, patient.spans, lexicon)
