"""The cone losses on a batch's last tokens, and what is logged of the cones' shape."""

import math

import torch
from torch import Tensor

from hypersurv.core.compiling import eager
from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Modality, Tokens
from hypersurv.functional.cones import Polar, bounded, cone_margin, half_aperture, lift


@eager
def cone_terms(
    tokens: Tokens, scores: dict[int, Tensor], config: HyperSurvConfig
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each row's FEC and TGC, and samples of the cones' shape with NaN where there is none.

    Args:
        tokens: The last layer's tokens.
        scores: By modality's code, ``(B, n)`` scores that rank its tokens; −inf at masked places.
        config: Gives ``k_t``, ``k_p``, ``beta`` and ``fec_negatives``.
    """
    zero = torch.zeros(len(tokens.values), device=tokens.values.device)
    if Modality.REPORT not in scores:
        return {"fec": zero, "tgc": zero}, {}
    report = tokens.view(Modality.REPORT)
    clauses = apexes(report.values, config)
    terms = {"fec": zero, "tgc": _mean(clauses.radius, report.mask)}
    places, text_mask = _top(scores[Modality.REPORT], config.k_t)
    text = Polar(clauses.radius.gather(1, places), _rows(clauses.direction, places))
    aperture = half_aperture(text.radius.detach(), config.beta).rad2deg()
    samples = {"text_radius": (text.radius, text_mask), "half_aperture": (aperture, text_mask)}
    if Modality.SLIDE in scores:
        bag, has_report = tokens.view(Modality.SLIDE), text_mask[:, :1]
        places, patch_mask = _top(scores[Modality.SLIDE], config.k_p)
        patches = lift(bounded(_rows(bag.values, places)))
        margin = cone_margin(text, patches, config.beta, text_mask)
        terms["fec"] = _mean(margin.relu(), patch_mask & has_report)
        samples["patch_radius"] = patches.radius, patch_mask
        samples["inside_cone"] = margin <= 0, patch_mask & has_report
        if config.fec_negatives:
            rest = bag.mask.scatter(1, places, False)
            places, low_mask = _top(torch.where(rest, -scores[0], -torch.inf), config.k_p)
            ignored = lift(bounded(_rows(bag.values, places)))
            depth = (-cone_margin(text, ignored, config.beta, text_mask)).relu()
            terms["fec"] = terms["fec"] + config.fec_negatives * _mean(depth, low_mask & has_report)
    stats = {
        name: torch.where(m, x.detach().float(), torch.nan) for name, (x, m) in samples.items()
    }
    return terms, stats


def apexes(clauses: Tensor, config: HyperSurvConfig) -> Polar:
    """Report tokens on the manifold, far enough from the origin for ``config.widest_cone``.

    Both losses fall as the text nears the origin, where every cone is a half-space.
    """
    radius, direction = lift(bounded(clauses))
    if config.widest_cone:
        nearest = math.asinh(2 * config.beta / math.sin(math.radians(config.widest_cone)))
        radius = (radius.square() + nearest**2).sqrt()
    return Polar(radius, direction)


def _top(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The places of each row's k best tokens, and which of them are real."""
    best, places = scores.detach().sort(dim=1, descending=True, stable=True)
    return places[:, :k], best[:, :k] > -torch.inf


def _rows(values: Tensor, places: Tensor) -> Tensor:
    return values.take_along_dim(places[..., None], dim=1)


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return ((values * mask).sum(dim=1) / mask.sum(dim=1).clamp_min(1)).float()
