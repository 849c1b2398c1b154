"""The cone losses on a batch's last tokens, and what is logged of the cones' shape."""

import math

import torch
from torch import Tensor, nn

from hypersurv.core.compiling import eager
from hypersurv.core.config import HyperSurvConfig
from hypersurv.core.tokens import Modality, Tokens
from hypersurv.functional.cones import Polar, cone_margin, half_aperture, lift_tokens, rows_at


class ConeProjection(nn.Module):
    """An affine map for the patches and one for the report's tokens, on their way to the manifold.

    The cone losses can then be met without bending the tokens that the score is read from. Both
    maps start as the identity plus a shift along one axis, further for the patches, since from
    outside a narrow cone the gradient of FEC is nearly flat.

    Args:
        dim: The tokens' width.
        shift: The patches' first shift, for each feature.
    """

    def __init__(self, dim: int, shift: float) -> None:
        super().__init__()
        self.patches, self.text = nn.Linear(dim, dim), nn.Linear(dim, dim)
        for layer, distance in (self.patches, shift), (self.text, shift / 4):
            nn.init.eye_(layer.weight)
            nn.init.constant_(layer.bias, distance)

    def forward(self, tokens: Tokens) -> Tokens:
        maps: dict[int, nn.Module] = {Modality.SLIDE: self.patches, Modality.REPORT: self.text}
        pieces = [maps[kind](x).to(x.dtype) if kind in maps else x for kind, x, _ in tokens.split()]
        return tokens.with_values(torch.cat(pieces, dim=1))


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
    pieces = {kind: (values, mask) for kind, values, mask in tokens.split()}
    report, report_mask = pieces[Modality.REPORT]
    if Modality.SLIDE in scores:
        bag, bag_mask = pieces[Modality.SLIDE]
        chosen, chosen_mask = _extremes(scores[Modality.SLIDE], bag_mask, config.k_p)
        clauses, patches = _lift_both(report, rows_at(bag, chosen))
    else:
        clauses = lift_tokens(report)
    clauses = _off_the_origin(clauses, config)
    terms = {"fec": zero, "tgc": _mean(clauses.radius, report_mask)}
    places, text_mask = _top(scores[Modality.REPORT], config.k_t)
    text = clauses.at(places)
    aperture = half_aperture(text.radius.detach(), config.beta).rad2deg()
    samples = {"text_radius": (text.radius, text_mask), "half_aperture": (aperture, text_mask)}
    if Modality.SLIDE in scores:
        top_mask, bottom_mask = (chosen_mask & text_mask[:, :1]).chunk(2, dim=1)
        margin, bottom_margin = cone_margin(text, patches, config.beta, text_mask).chunk(2, dim=1)
        terms["fec"] = _mean(margin.relu(), top_mask)
        if config.fec_negatives:
            depth = _mean((-bottom_margin).relu(), bottom_mask)
            terms["fec"] = terms["fec"] + config.fec_negatives * depth
        count = top_mask.shape[1]
        samples["patch_radius"] = patches.radius[:, :count], chosen_mask[:, :count]
        samples["inside_cone"] = margin <= 0, top_mask
        samples["least_attended_inside_cone"] = bottom_margin <= 0, bottom_mask
    stats = {
        name: torch.where(m, x.detach().float(), torch.nan) for name, (x, m) in samples.items()
    }
    return terms, stats


def apexes(clauses: Tensor, config: HyperSurvConfig) -> Polar:
    """Report tokens on the manifold, far enough from the origin for ``config.widest_cone``."""
    return _off_the_origin(lift_tokens(clauses), config)


def _off_the_origin(clauses: Polar, config: HyperSurvConfig) -> Polar:
    """Both losses fall as the text nears the origin, where every cone is a half-space."""
    if not config.widest_cone:
        return clauses
    nearest = math.asinh(2 * config.beta / math.sin(math.radians(config.widest_cone)))
    return clauses._replace(radius=(clauses.radius.square() + nearest**2).sqrt())


def _lift_both(first: Tensor, second: Tensor) -> tuple[Polar, Polar]:
    """Two sets of tokens on the manifold, for the operations of one."""
    radius, direction = lift_tokens(torch.cat([first, second], dim=1))
    sizes = [first.shape[1], second.shape[1]]
    radii, directions = radius.split(sizes, dim=1), direction.split(sizes, dim=1)
    return Polar(radii[0], directions[0]), Polar(radii[1], directions[1])


def _extremes(scores: Tensor, mask: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The places of each row's k best tokens, then of the k worst others; and which are real."""
    scores = scores.detach()
    top, top_mask = _top(scores, k)
    rest = torch.where(mask.scatter(1, top, False), -scores, -torch.inf)
    bottom, bottom_mask = _top(rest, k)
    return torch.cat([top, bottom], dim=1), torch.cat([top_mask, bottom_mask], dim=1)


def _top(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The places of each row's k best tokens, and which of them are real."""
    best, places = scores.detach().sort(dim=1, descending=True, stable=True)
    return places[:, :k], best[:, :k] > -torch.inf


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return ((values * mask).sum(dim=1) / mask.sum(dim=1).clamp_min(1)).float()
