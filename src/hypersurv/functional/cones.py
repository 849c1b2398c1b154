"""Entailment cones on the Lorentz manifold at curvature −1.

Inputs are tangent vectors at the origin, without their time coordinate. Points are handled in
polar form, a radius and a unit direction, in which the exterior angle stays well conditioned.
"""

import functools
import math
import warnings
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hypersurv.core.errors import InputError

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # geoopt still uses torch.jit.script.
    import geoopt

_LARGEST_RADIUS = 3.0
# Coordinates grow as e^radius and would overflow, so a ray is followed this far and then extended.
_LIFTED_RADIUS = 40.0


class Polar(NamedTuple):
    """Points, as distances ``(...)`` from the origin and unit directions ``(..., d)``."""

    radius: Tensor
    direction: Tensor

    def at(self, places: Tensor) -> "Polar":
        """Of ``(B, n)`` points, those at each row's ``(B, k)`` places."""
        return Polar(self.radius.gather(1, places), rows_at(self.direction, places))


def rows_at(values: Tensor, places: Tensor) -> Tensor:
    """Of ``(B, n, d)`` values, those at each row's ``(B, k)`` places."""
    return values.gather(1, places.unsqueeze(2).expand(-1, -1, values.shape[2]))


def bounded(tokens: Tensor) -> Tensor:
    """Tokens as tangent vectors: scaled by ``1/√d``, with a length that levels off at 3."""
    scaled = tokens.double() / math.sqrt(tokens.shape[-1])
    length = scaled.norm(dim=-1, keepdim=True).clamp_min(1e-12) / _LARGEST_RADIUS
    return scaled * (length.tanh() / length)


def lift(tangent: Tensor) -> Polar:
    """Map tangent vectors onto the manifold, in float64, which autocast leaves alone."""
    tangent = tangent.double()
    length = tangent.norm(dim=-1, keepdim=True)
    within = length.clamp_max(_LIFTED_RADIUS)
    shortened = tangent * torch.where(length > within, within / length.clamp_min(1), 1)
    radius, direction = _lift_near(shortened)
    return Polar(radius + (length - within)[..., 0], direction)


def lift_tokens(tokens: Tensor) -> Polar:
    """``lift(bounded(tokens))``, in fewer operations."""
    return _lift_near(bounded(tokens))


def _lift_near(tangent: Tensor) -> Polar:
    # After training under autocast, geoopt's optimised TorchScript fails in inference mode.
    with torch.jit.optimized_execution(False):
        manifold = _lorentz(tangent.device)
        point = manifold.expmap0(F.pad(tangent, (1, 0)), project=False)
        radius = manifold.dist0(point)
    return Polar(radius, F.normalize(point[..., 1:], dim=-1))


@functools.cache
def _lorentz(device: torch.device) -> geoopt.Lorentz:
    """Kept outside every ``nn.Module``, so that no optimiser can reach the curvature."""
    with torch.inference_mode(False):
        return geoopt.Lorentz(k=torch.ones((), dtype=torch.float64, device=device))


def half_aperture(radius: Tensor, beta: float) -> Tensor:
    """``asin(min(1, 2β / sinh r))``: near the origin a cone is a half-space."""
    sine = 2 * beta / radius.clamp_max(_LIFTED_RADIUS).sinh().clamp_min(1e-12)
    narrow = sine < 1 - 1e-12
    return torch.where(narrow, (sine * narrow).asin(), math.pi / 2)


def exterior_angle(apex: Polar, point: Polar) -> Tensor:
    """The angle at ``apex`` between the ray away from the origin and the geodesic to ``point``."""
    half_sine = (apex.direction - point.direction).norm(dim=-1) / 2
    half_cosine = (apex.direction + point.direction).norm(dim=-1) / 2
    return _exterior_angle(apex.radius, point.radius, half_sine, half_cosine)


def _exterior_angle(a: Tensor, b: Tensor, half_sine: Tensor, half_cosine: Tensor) -> Tensor:
    """The same from the two radii, and the half of the angle θ between the two directions."""
    # sinh b · sin θ against sinh(b − a) − 2 cosh a · sinh b · sin²(θ/2), both divided by e^b.
    # Beyond the lifted radius, moving both points outwards together changes nothing measurable.
    gap = (b - a).clamp_min(-2 * _LIFTED_RADIUS)
    a, sinh_b = a.clamp_max(_LIFTED_RADIUS), -(-2 * b).expm1() / 2
    across = sinh_b * 2 * half_sine * half_cosine
    along = -(-2 * gap).expm1() / 2 * (-a).exp() - 2 * a.cosh() * sinh_b * half_sine**2
    coincident = across.abs() + along.abs() < 1e-12 * (-a).exp()
    return torch.atan2(across, along.masked_fill(coincident, 1))


def cone_margin(text: Polar, patches: Polar, beta: float, text_mask: Tensor) -> Tensor:
    """The angle by which each of ``(B, p)`` patches lies outside the best aligned of ``(B, t)``
    cones; negative inside it."""
    with torch.no_grad():
        ends = torch.cat([text.direction, -text.direction], dim=1)
        # Differences keep the small angles that a matrix product would round away.
        chords = torch.cdist(patches.direction, ends, compute_mode="donot_use_mm_for_euclid_dist")
        radii = text.radius[:, None], patches.radius[:, :, None]
        angles = _exterior_angle(*radii, *(chords / 2).chunk(2, dim=2))
    best = torch.where(text_mask[:, None], angles, math.inf).argmin(dim=-1)
    apex = text.at(best)
    return exterior_angle(apex, patches) - half_aperture(apex.radius, beta)


def entailment_loss(text: Tensor, patches: Tensor, beta: float = 0.1) -> Tensor:
    """FEC: the mean angle by which patches lie outside the report's cones.

    Each patch p takes the token t with the smallest exterior angle, and costs
    ``max(exterior(t, p) − asin(min(1, 2β / ‖t_space‖)), 0)``.

    Args:
        text: ``(tokens, d)`` tangent vectors, used as they are.
        patches: ``(patches, d)`` tangent vectors, used as they are.
        beta: The cones' width.

    >>> entailment_loss(torch.tensor([[1.0, 0.0]]), torch.tensor([[2.0, 0.0]]))
    tensor(0.)
    """
    if text.ndim != 2 or patches.ndim != 2 or text.shape[1] != patches.shape[1]:
        shapes = f"{tuple(text.shape)} and {tuple(patches.shape)}"
        raise InputError(f"text and patches must be (n, d) with one d, not {shapes}.")
    if not len(text) or not len(patches):
        return _like(text.sum() + patches.sum(), text) * 0
    real = torch.ones(1, len(text), dtype=torch.bool, device=text.device)
    margin = cone_margin(lift(text[None]), lift(patches[None]), beta, real)
    return _like(margin.relu().mean(), text)


def genericity_loss(text: Tensor) -> Tensor:
    """TGC: the mean distance from the origin of ``(tokens, d)`` tangent vectors, once lifted.

    Args:
        text: ``(tokens, d)`` tangent vectors, used as they are.

    >>> genericity_loss(torch.tensor([[3.0, 4.0]]))
    tensor(5.)
    """
    return _like(lift(text).radius.sum() / max(len(text), 1), text)


def _like(loss: Tensor, inputs: Tensor) -> Tensor:
    return loss.to(torch.promote_types(inputs.dtype, torch.float32))
