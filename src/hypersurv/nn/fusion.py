"""HyperSurv's body: Tri-MoME layers, attention pooling and the cones."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Modality, Tokens
from hypersurv.functional.cones import bounded, cone_excess, half_aperture, lift
from hypersurv.nn.trimome import TriMoME

_SCORE_GAIN = 32.0


@dataclass
class Readout:
    """What a body makes of its tokens.

    Attributes:
        tokens: The last layer's tokens.
        pooled: ``(B, 3, d)`` a vector for each modality, zero where it is absent.
        scores: Each modality's ``(B, n)`` attention scores, −inf at masked places.
        routes: For each layer, the ``(B,)`` experts chosen.
    """

    tokens: Tokens
    pooled: Tensor
    scores: dict[Modality, Tensor]
    routes: list[Tensor] = field(default_factory=list)


def attention_pool(tokens: Tokens, scorers: nn.ModuleList) -> Readout:
    """Each modality's tokens, averaged under the softmax of their scores."""
    values = tokens.values
    pooled, scores = [values.new_zeros(len(values), values.shape[-1])] * len(Modality), {}
    for kind, own, mask in tokens.split():
        scores[kind] = scorers[kind](own)[..., 0].float().masked_fill(~mask, -math.inf)
        weights = scores[kind].clamp_min(-1e30).softmax(dim=1) * mask
        pooled[kind] = (weights[:, None].to(own.dtype) @ own)[:, 0].to(values.dtype)
    return Readout(tokens, torch.stack(pooled, dim=1), scores)


class Scorer(nn.Module):
    """A scoring vector that starts at zero, so that attention shows only what was learned."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight, self.gain = nn.Parameter(torch.zeros(dim, 1)), _SCORE_GAIN / dim**0.5

    def forward(self, values: Tensor) -> Tensor:
        return values @ (self.gain * self.weight)


class Fusion(nn.Module):
    """The Tri-MoME layers, and one scoring vector per modality for pooling and for the top k."""

    def __init__(self, config: HyperSurvConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TriMoME(config, pool) for pool in config.pools)
        self.scorers = nn.ModuleList(Scorer(config.dim) for _ in Modality)

    def forward(self, tokens: Tokens) -> Readout:
        routes = []
        for layer in self.layers:
            tokens, choice = layer(tokens)
            routes.append(choice)
        readout = attention_pool(tokens, self.scorers)
        readout.routes = routes
        return readout


def _top(readout: Readout, kind: Modality, k: int) -> tuple[Tensor, Tensor]:
    scores, places = readout.scores[kind].topk(min(k, readout.scores[kind].shape[1]))
    start = sum(readout.tokens.sizes[:kind])
    chosen = readout.tokens.values.take_along_dim(start + places[..., None], dim=1)
    return bounded(chosen), scores > -math.inf


def cone_terms(
    readout: Readout, config: HyperSurvConfig
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each micro-batch's FEC and TGC, and the cones' diagnostics with NaN where there is none."""
    zero = torch.zeros(len(readout.pooled), device=readout.pooled.device)
    if Modality.REPORT not in readout.scores:
        return {"fec": zero, "tgc": zero}, {}

    def mean(values: Tensor, mask: Tensor) -> Tensor:
        return ((values * mask).sum(dim=1) / mask.sum(dim=1).clamp_min(1)).float()

    tangent, said = _top(readout, Modality.REPORT, config.k_t)
    text = lift(tangent)
    terms = {"fec": zero, "tgc": mean(text.radius, said)}
    aperture = half_aperture(text.radius.detach(), config.beta).rad2deg()
    stats = {"text_radius": (text.radius, said), "half_aperture": (aperture, said)}
    if Modality.SLIDE in readout.scores:
        tangent, seen = _top(readout, Modality.SLIDE, config.k_p)
        patches, paired = lift(tangent), seen & said[:, :1]
        excess = cone_excess(text, patches, config.beta, said)
        terms["fec"] = mean(excess, paired)
        stats |= {"patch_radius": (patches.radius, seen), "inside_cone": (excess == 0, paired)}
    return terms, {n: x.detach().float().masked_fill(~m, math.nan) for n, (x, m) in stats.items()}
