"""Projecting each modality to tokens of one width."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Modality, Tokens
from hypersurv.inputs.base import Sparse
from hypersurv.inputs.fitted import Inputs
from hypersurv.inputs.genes import GeneInputs
from hypersurv.inputs.reports import ReportInputs
from hypersurv.inputs.slides import SlideInputs
from hypersurv.nn.parts import Part

# Adam moves every weight about equally fast, so an input's scale sets how fast it is learned.
_GENE_GAIN, _CLAUSE_GAIN, _TERM_GAIN, _FACT_GAIN = 5.0, 0.25, 3.0, 2.0


def _padded(rows: Sequence[Tensor | None], device: torch.device) -> tuple[Tensor, Tensor]:
    """Rows of unequal length as one tensor, and its mask."""
    empty = next(row for row in rows if row is not None)[:0].to(device)
    present = [empty if row is None else row.to(device) for row in rows]
    lengths = torch.tensor([len(row) for row in present])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    values = pad_sequence(present, batch_first=True) if len(rows) > 1 else present[0][None]
    return values, mask.to(device, non_blocking=True)


def _hide(values: Tensor, rate: float, training: bool) -> Tensor:
    """A factor that hides the same features in all of a row's tokens, so pooling cannot undo it."""
    return F.dropout(values.new_ones(len(values), 1, values.shape[-1]), rate, training)


class SlideTokens(nn.Module):
    """A linear layer and a GELU on each standardised patch."""

    def __init__(self, inputs: SlideInputs, config: HyperSurvConfig) -> None:
        super().__init__()
        self.project = nn.Linear(len(inputs.mean), config.dim)
        self.rate = config.input_dropout

    def forward(self, parts: Sequence[Part], inputs: SlideInputs) -> tuple[Tensor, Tensor]:
        weight = self.project.weight
        bags = [p.encoded.patient.slides if p.sizes[0] else None for p in parts]
        rows = [None if bag is None else p.read(bag) for p, bag in zip(parts, bags, strict=True)]
        values, mask = _padded(rows, weight.device)
        values = values.to(weight.dtype, copy=True).sub_(inputs.mean.to(weight))
        values *= inputs.scale.to(weight) * _hide(values, self.rate, self.training)
        return F.gelu(self.project(values)), mask


class GeneTokens(nn.Module):
    """A self-normalising network of two layers for each gene group."""

    def __init__(self, inputs: GeneInputs, config: HyperSurvConfig) -> None:
        super().__init__()
        sizes = [len(columns) for columns in inputs.groups.values()]
        self.first = nn.ModuleList(nn.Linear(size, config.dim, bias=False) for size in sizes)
        self.second = nn.Parameter(torch.eye(config.dim).repeat(len(sizes), 1, 1))
        self.bias = nn.Parameter(torch.zeros(len(sizes), config.dim))
        self.hide, self.dropout = nn.Dropout(config.input_dropout), nn.AlphaDropout(config.dropout)

    def forward(self, parts: Sequence[Part], inputs: GeneInputs) -> tuple[Tensor, Tensor]:
        absent = torch.zeros(len(inputs.names)), torch.zeros(len(self.first), dtype=torch.bool)
        scores, mask = map(
            torch.stack, zip(*(p.encoded.genes or absent for p in parts), strict=True)
        )
        scores = (
            self.hide(scores[:, torch.cat(list(inputs.groups.values()))].to(self.bias)) * _GENE_GAIN
        )
        groups = scores.split([len(columns) for columns in inputs.groups.values()], dim=1)
        hidden = torch.stack([layer(x) for layer, x in zip(self.first, groups, strict=True)])
        tokens = (self.dropout(F.selu(hidden)) @ self.second).transpose(0, 1) + self.bias
        return F.selu(tokens), mask.to(tokens.device)


class ReportTokens(nn.Module):
    """A projection for affirmed clauses and one for negated ones, plus the report's lexical sum."""

    def __init__(self, inputs: ReportInputs, config: HyperSurvConfig) -> None:
        super().__init__()
        self.project = nn.Linear(len(inputs.mean), 2 * config.dim, bias=False)
        self.kinds = nn.Parameter(0.5 * torch.randn(4, config.dim))
        self.terms = nn.Parameter(torch.zeros(len(inputs.terms.keys), config.dim))
        facts = inputs.facts.mean.shape[1] if inputs.facts else 0
        self.facts = nn.Parameter(torch.zeros(facts, config.dim))
        self.rate = config.input_dropout

    def forward(self, parts: Sequence[Part], inputs: ReportInputs) -> tuple[Tensor, Tensor]:
        reports, device = [part.encoded.report for part in parts], self.kinds.device
        values, mask = _padded([report.tokens if report else None for report in reports], device)
        kinds, _ = _padded([report.kinds if report else None for report in reports], device)
        values = values.to(self.kinds.dtype)
        values = values * (_hide(values, self.rate, self.training) * _CLAUSE_GAIN)
        affirmed, negated = self.project(values).chunk(2, dim=-1)
        tokens = torch.where((kinds % 2 == 1)[..., None], negated, affirmed)
        tokens = tokens + F.embedding(kinds, self.kinds)
        for name, weights, gain in (
            ("terms", self.terms, _TERM_GAIN),
            ("facts", self.facts, _FACT_GAIN),
        ):
            if len(weights):
                features = torch.zeros(len(parts), len(weights))
                for row, report in zip(features, reports, strict=True):
                    block = report.blocks.get(name) if report else None
                    if isinstance(block, Sparse):
                        row[block.indices] = block.values
                    elif block is not None:
                        row.copy_(block)
                features = F.dropout(features.to(weights), self.rate, self.training)
                tokens = tokens + gain * (features @ weights)[:, None]
        return tokens, mask


class Embedding(nn.Module):
    """From micro-batches to padded :class:`Tokens`, for the modalities that training had."""

    def __init__(self, inputs: Inputs, config: HyperSurvConfig) -> None:
        super().__init__()
        self.slides = inputs.slides and SlideTokens(inputs.slides, config)
        self.genes = inputs.genes and GeneTokens(inputs.genes, config)
        self.reports = inputs.reports and ReportTokens(inputs.reports, config)

    def forward(self, parts: Sequence[Part], inputs: Inputs) -> Tokens:
        sizes = tuple(map(max, zip(*(part.sizes for part in parts), strict=True)))
        names = [n for n, size in zip(("slides", "genes", "reports"), sizes, strict=True) if size]
        pieces = [getattr(self, name)(parts, getattr(inputs, name)) for name in names]
        values, mask = (torch.cat(side, dim=1) for side in zip(*pieces, strict=True))
        modality = torch.tensor(list(Modality)).repeat_interleave(torch.tensor(sizes))
        slide = torch.full(mask.shape, -1)
        located = any(part.encoded.patient.coords is not None for part in parts)
        coords = torch.full((*mask.shape, 2), torch.nan) if located else None
        for row, part in enumerate(parts):
            patient, count = part.encoded.patient, part.sizes[0]
            known = count and patient.slide_index is not None
            slide[row, :count] = part.read(patient.slide_index) if known else 0  # type: ignore[arg-type]
            if count and coords is not None and patient.coords is not None:
                coords[row, :count] = part.read(patient.coords)
        return Tokens(
            values * mask[..., None],
            mask,
            modality.to(mask.device).expand(mask.shape),
            coords=None if coords is None else coords.to(mask.device),
            slide=slide.to(mask.device),
            sizes=sizes,
        )
