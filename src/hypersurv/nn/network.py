"""The whole model as a plain ``nn.Module``."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.errors import InputError, listing
from hypersurv.core.files import replacing
from hypersurv.core.patient import Batch, Patient, collate, report_mean
from hypersurv.core.tokens import Modality
from hypersurv.functional.bss import smooth_bss_loss
from hypersurv.functional.curves import curve_risk, survival_curve
from hypersurv.inputs.fitted import Encoded, Inputs
from hypersurv.nn import checkpoint
from hypersurv.nn.bounded import PiecewiseLoss
from hypersurv.nn.embedding import Embedding
from hypersurv.nn.fusion import Fusion, Readout, cone_terms
from hypersurv.nn.head import HazardHead, Known
from hypersurv.nn.parts import Part, pack, split_bag
from hypersurv.nn.rivals import RIVAL_MODALITIES, CoAttention, Concatenation
from hypersurv.nn.trimome import Gate, recentre


@dataclass
class Output:
    """The network's answer for a batch.

    Attributes:
        risk: ``(B,)`` minus the area under each survival curve.
        survival: ``(B, bins)`` the chance of outliving each of ``edges``.
        edges: ``(bins,)`` times, in the training patients' unit.
        loss: The total loss, or ``None`` unless every patient has an outcome.
        terms: Each patient's unweighted loss terms, and their weighted sum as ``"loss"``.
        stats: Samples of the experts' use and of the cones' shape, NaN where there is none.
    """

    risk: Tensor
    survival: Tensor
    edges: Tensor
    loss: Tensor | None = None
    terms: dict[str, Tensor] = field(default_factory=dict)
    stats: dict[str, Tensor] = field(default_factory=dict)


class HyperSurvNetwork(nn.Module):
    """Token projections, fusion, pooling and the hazard head, with the inputs fitted for them.

    Make one with :meth:`from_patients` or :meth:`load`. In evaluation mode a patient's prediction
    covers every patch, and depends on nothing but that patient.
    """

    def __init__(self, config: HyperSurvConfig, inputs: Inputs) -> None:
        super().__init__()
        self.config, self.inputs = config.model_copy(deep=True), inputs
        self.embedding = Embedding(inputs, config)
        bodies = {"hypersurv": Fusion, "mcat": CoAttention}
        self.body = bodies.get(config.model, Concatenation)(config)
        self.head = HazardHead(inputs, config)

    @classmethod
    def from_patients(
        cls, patients: Iterable[Patient], config: HyperSurvConfig | None = None
    ) -> Self:
        """A new network, with bins, scalers and the linear branch fitted on training patients."""
        config = config or HyperSurvConfig()
        usable = RIVAL_MODALITIES.get(config.model, config.modalities)
        modalities = [name for name in config.modalities if name in usable]
        linear = config.model == "hypersurv" and config.linear_weight > 0
        narrowed = config.model_copy(update={"modalities": modalities or usable})
        return cls(config, Inputs.fit(_listed(patients), narrowed, linear))

    @classmethod
    def load(cls, source: str | Path | Mapping[str, Any]) -> Self:
        """The network of a Lightning checkpoint or of :meth:`save`, in evaluation mode."""
        saved = source if isinstance(source, Mapping) else checkpoint.read_checkpoint(source)
        network = cls(*checkpoint.open_record(saved))
        weights = saved["state_dict"].items()
        network.load_state_dict({k[8:]: v for k, v in weights if k.startswith("network.")})
        return network.eval()

    def save(self, path: str | Path) -> None:
        """Write the weights with the config and fitted inputs, which ``state_dict`` lacks."""
        record = checkpoint.make_record(self.config, self.inputs)
        with replacing(Path(path)) as scratch:
            weights = self.state_dict(prefix="network.")
            torch.save({checkpoint.KEY: record, "state_dict": weights}, scratch)

    def forward(self, batch: Batch | Sequence[Patient], *, loss_scale: float = 1.0) -> Output:
        """Predict, and give the loss if the patients have outcomes.

        When a batch with outcomes exceeds ``config.token_budget``, only ``loss`` carries
        gradients. Under float16, pass the ``GradScaler``'s scale as ``loss_scale``.
        """
        patients = (batch if isinstance(batch, Batch) else collate(batch)).patients
        encoded = [self.inputs.encode(patient) for patient in patients]
        known = Known.of(encoded, self.inputs, self.training)
        packs = self.pack([self._drop_modalities(e) for e in encoded] if self.training else encoded)
        scored = all(patient.time is not None for patient in patients)
        piecewise = PiecewiseLoss([p for p in self.parameters() if p.requires_grad], loss_scale)
        device, count = self.head.shift.device, len(patients)
        survival = self.head.shift.new_zeros(count, len(self.inputs.edges), dtype=torch.float64)
        terms: dict[str, Tensor] = defaultdict(lambda: torch.zeros(count, device=device))
        stats: dict[str, list[Tensor]] = defaultdict(list)
        if self.training and scored and self.config.bss_weight:
            terms["bss"] += (agreement := self._bss_loss(encoded)).detach()
            terms["loss"] += self.config.bss_weight * agreement.detach()
            piecewise.add(self.config.bss_weight * agreement)
        for parts in packs:
            owners = torch.tensor([part.owner for part in parts])
            logits, own, seen = self._run(parts, known.rows(owners, device), scored)
            owners, shares = owners.to(device), torch.tensor([p.share for p in parts]).to(device)
            logits = logits.detach() if scored and len(packs) > 1 else logits
            curves = survival_curve(logits.double()) * shares[:, None]
            survival = survival.index_add(0, owners, curves)
            for name, values in own.items():
                terms[name].index_add_(0, owners, values.detach().float() * shares)
            for name, values in seen.items():
                stats[name].append(values.flatten())
            if scored:
                piece = (own["loss"] * shares).sum() / count
                if parts is not packs[-1]:
                    piecewise.add(piece)
        edges = self.inputs.edges.to(device)
        output = Output(curve_risk(survival, edges), survival, edges, None, dict(terms))
        output.stats = {name: torch.cat(values) for name, values in stats.items()}
        if scored:
            together = self.training and dist.is_available() and dist.is_initialized()
            output.loss = piecewise.total(piece, reach_all=together)
        if self.training:
            recentre([m for m in self.modules() if isinstance(m, Gate)], self.config.gate_balance)
        elif not (finite := output.risk.isfinite()).all():
            names = listing(p.id for p, ok in zip(patients, finite, strict=True) if not ok)
            raise InputError(f"The prediction is NaN for {names}. Check their features, and lr.")
        return output

    def pack(self, patients: Sequence[Encoded]) -> list[list[Part]]:
        """The micro-batches of these patients, in groups that are computed together."""
        config = self.config
        sample = config.train_patches if self.training else None
        bags = (split_bag(e, row, config.micro_batch, sample) for row, e in enumerate(patients))
        return pack([part for parts in bags for part in parts], config.token_budget)

    def read_out(self, parts: Sequence[Part]) -> Readout:
        """The last layer's tokens of one pack, with their pooling."""
        readout: Readout = self.body(self.embedding(parts, self.inputs))
        return readout

    def observe(self, patients: Iterable[Patient]) -> Tensor:
        """``(n, dim)`` slide embeddings, computed without genes or reports. Zero without slides."""
        slides = [_slides_only(self.inputs.encode(patient)) for patient in patients]
        return self._pool_slides(self.pack(slides), len(slides))

    def _pool_slides(self, packs: Iterable[Sequence[Part]], count: int) -> Tensor:
        total = self.head.shift.new_zeros(count, self.config.dim)
        for parts in packs:
            if parts[0].sizes[0]:
                pooled = self.read_out(parts).pooled[:, Modality.SLIDE].to(total.dtype)
                owners = torch.tensor([part.owner for part in parts], device=total.device)
                shares = total.new_tensor([part.share for part in parts])
                total = total.index_add(0, owners, pooled * shares[:, None])
        return total

    def _run(
        self, parts: Sequence[Part], known: Known, scored: bool
    ) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
        """One pack's hazard logits, loss terms and diagnostics."""
        config, head, baseline = self.config, self.head, self.inputs.baseline
        outputs, alone, readout = head.shift.new_zeros(len(parts), head.outputs), None, None
        if any(parts[0].sizes):
            embedded = self.embedding(parts, self.inputs)
            readout = self.body(embedded)
            outputs, alone = head(embedded, readout)
        linear = config.linear_weight if self.inputs.joint and not self.training else 0.0
        logits = head.logits(outputs, known, baseline, linear)
        if not scored:
            return logits, {}, {}
        nll, error = head.losses(outputs, logits, known)
        terms = {"nll": nll} | ({"auxiliary": error} if head.guesses else {})
        stats: dict[str, Tensor] = {}
        weights = {"fec": config.fec_weight, "tgc": config.tgc_weight}
        weights["unimodal"] = config.unimodal_weight
        if alone is not None and self.training:
            present = torch.tensor([part.sizes for part in parts], device=nll.device).T > 0
            own = head.losses(alone, head.logits(alone, known, baseline, 0.0), known)
            terms["unimodal"] = ((own[0] + own[1]) * present).sum(dim=0)
        if readout and config.model == "hypersurv":
            cones, stats = cone_terms(readout, config)
            terms |= cones
            if taken := {"loss", "bss", *weights, *terms} & {*readout.tokens.losses}:
                raise InputError(f"An expert's loss is named {listing(taken)}, which is taken.")
            terms |= readout.tokens.losses
            weights = config.loss_weights | weights
            for layer, (pool, route) in enumerate(zip(config.pools, readout.routes, strict=True)):
                chosen = F.one_hot(route, len(pool)).float().T
                stats |= {f"share/{layer}/{n}": x for n, x in zip(pool, chosen, strict=True)}
        weighted = [weights.get(name, 1.0) * values for name, values in terms.items()]
        return logits, terms | {"loss": sum(weighted[1:], weighted[0])}, stats

    def _drop_modalities(self, encoded: Encoded) -> Encoded:
        if not self.config.modality_dropout:
            return encoded
        slides, genes, report = (torch.rand(3) >= self.config.modality_dropout).tolist()
        left = replace(
            encoded,
            patches=encoded.patches * slides,
            genes=encoded.genes if genes else None,
            report=encoded.report if report else None,
        )
        return left if left.patches or left.genes or left.report else encoded

    def _bss_loss(self, patients: Sequence[Encoded]) -> Tensor:
        """The smooth BSS loss, on as many patches of each patient as fit in memory together."""
        config = self.config
        both = [_slides_only(e) for e in patients if e.patches and e.patient.report is not None]
        if not both:
            return self.head.shift.new_zeros(())
        each = max(config.token_budget // len(both), 1)
        parts = [split_bag(encoded, row, each, each)[0] for row, encoded in enumerate(both)]
        observer = self._pool_slides(pack(parts, config.token_budget), len(both))
        for module in self.modules():
            if isinstance(module, Gate):
                module.drift()  # Slides alone are not what the gates are centred on.
        reference = torch.stack([report_mean(e.patient) for e in both]).to(observer.device)
        return smooth_bss_loss(observer, reference, config.bss_k, config.bss_temperature)


def _slides_only(encoded: Encoded) -> Encoded:
    return replace(encoded, genes=None, report=None)


def _listed(patients: Any) -> list[Patient]:
    """A map-style ``Dataset`` need not raise ``IndexError`` at its end, so its length is used."""
    if hasattr(patients, "__getitem__") and hasattr(patients, "__len__"):
        return [patients[index] for index in range(len(patients))]
    return list(patients)
