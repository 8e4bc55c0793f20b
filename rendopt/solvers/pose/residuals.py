"""What a photo says about each of a batch of poses: how well it fits, and which way to move.

Every cue is robust. It weighs a point by how its error compares with the other points', so what is
hidden, shiny or in shadow drops out as the rest falls into place.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...rendering.lighting import harmonics
from . import colors
from .object_model import Sight, facing
from .photo import Photo, where_measured
from .robust import firm, mean_of, share_of, trust, typical_of

REACH = 6
"""Samples on each side of the outline, among which its edge is looked for."""
ROUGH = 0.04
"""With samples longer than this, guesses are still far off."""
FINE = 0.02
CLOSE = 0.025
"""A distance, in radii, within which a point agrees with the photo."""
COLOR_WEIGHT, REACH_WEIGHT = 1.0, 4.0
CONTRAST = 0.1
"""The step in tone that is half of a clear edge."""


@dataclass
class Verdict:
    costs: dict[str, Tensor] = field(default_factory=dict)
    """(B,) for each cue, from 0 for a perfect match to about 1 for none."""
    errors: dict[str, Tensor] = field(default_factory=dict)
    """(B,): the typical error in pixels, in the scene's units, or as a share of the brightness."""
    matched: dict[str, Tensor] = field(default_factory=dict)
    """(B,): the share of the points that agree with the photo, if only roughly."""
    system: Tensor | float = 0.0
    """(B, 7, 7): the normal equations of a turn about the centre and a shift, augmented."""


class Spots(NamedTuple):
    """Points of the object, in the photo."""

    pixels: Tensor
    seen: Tensor
    """In the frame, and behind no other object."""
    before_others: Tensor


class Judge:
    """Compares one sight with one photo."""

    def __init__(self, sight: Sight, photo: Photo, radius: float) -> None:
        self.sight, self.photo, self.radius, self.verdict = sight, photo, radius, Verdict()
        self.surface, self.outline = self._spots(sight.position), self._spots(sight.outline)
        self.outward = self._pixels(sight.outline + sight.outward) - self.outline.pixels
        """(B, N, 2): one sample's length across the outline, in the photo."""
        self.spacing = float(self.outward[:, :8].norm(dim=-1).median().clamp(1e-3, 1e4))
        """Pixels of the photo for each sample."""

    def judge(self) -> Verdict:
        photo, on_object, open_edges = self.photo, self.surface.seen, self.outline.seen
        if photo.mask is not None:
            distance = photo.distance(self.surface.pixels)[0]
            self._mask(distance)
            on_object = on_object & (distance < -0.5 * max(self.spacing, 1))
            open_edges = open_edges & self.outline.before_others
        if photo.depth is not None:
            self._depth(on_object)
        if photo.color is not None:
            expected = self._shading(on_object)
        if not photo.own_mask:
            stride = max(1.0, 0.5 / self.spacing)
            steps = stride * (torch.arange(-REACH, REACH, device=self.outward.device) + 0.5)
            lines = self.outline.pixels[:, :, None] + steps[:, None] * self.outward[:, :, None]
            if photo.color is not None:
                self._edges("edges", *self._color_edges(lines, *expected), open_edges, stride, 0.3)
            if photo.depth is not None:
                self._edges("depth_edges", *self._depth_edges(lines), open_edges, stride, 1.0)
        return self.verdict

    def _mask(self, surface_distance: Tensor) -> None:
        """The outline belongs on the mask's. Outside it may be hidden, but inside it is wrong."""
        photo, sight, length = self.photo, self.sight, self.outward.norm(dim=-1).clamp_min(1e-6)
        distance, rising = photo.distance(self.outline.pixels)
        error, usable = distance / length, self.outline.seen & ~self.outline.before_others
        agreement = (normalize(rising, dim=-1) * self.outward).sum(-1) / length
        typical = typical_of(error, usable)
        scale = typical.clamp_min(0.25 * max(1, 1 / self.spacing))
        weight = trust(error / scale)
        if rough := photo.own_mask and sight.cell > ROUGH:
            # Near the end both sides must weigh alike, or noise would swell the object.
            outside = 0.5 * trust(error / scale.clamp_max(0.4))
            weight = torch.where(error > 0, outside, firm(error / scale))
        weight = weight * usable * agreement.clamp(0, 1).square()
        self._add(sight.outline, self._across_outline(), error, weight / scale.square())
        missed = ~sight.covers(photo.mask_rays)
        if photo.others is not None:
            missed &= photo.others(photo.mask_pixels[0])[:, 1] < 0.5
        if rough:
            self._reach_out(photo.mask_pixels[0][::5], missed[:, ::5], scale)
        spilt = (surface_distance > 0) & self.surface.seen
        tolerance = 0.7 * max(1, 1 / self.spacing)
        self.verdict.costs["outline"] = mean_of(1 - trust(error / tolerance).sqrt(), usable)
        self.verdict.costs["mask"] = 3 * missed.float().mean(1) + 0.3 * spilt.float().mean(1)
        close = error.abs() < max(CLOSE / sight.cell, 1.5 / self.spacing)
        self.verdict.matched["outline"] = share_of(close, usable)
        self.verdict.matched["mask"] = 1 - missed.float().mean(1)
        self.verdict.errors["outline"] = typical[:, 0] * self.spacing

    def _reach_out(self, pixels: Tensor, missed: Tensor, scale: Tensor) -> None:
        """Each pixel of the mask that the object misses draws the nearest outline towards it."""
        sight = self.sight
        gaps = torch.cdist(pixels.expand(len(missed), -1, -1), self.outline.pixels)
        gap, nearest = gaps.min(-1)
        rows = nearest[..., None].expand(-1, -1, 3)
        way = normalize(pixels - self.outline.pixels.gather(1, rows[..., :2]), dim=-1)
        axes = facing(sight.centre[:, 0])[:, :2]
        error = -gap / self.spacing
        weight = REACH_WEIGHT * missed / scale.square() * firm(error / scale)
        self._add(sight.outline.gather(1, rows), way @ axes / sight.cell, error, weight)

    def _depth(self, on_object: Tensor) -> None:
        """Points belong on the measured surface. One behind it may be hidden, but not in front."""
        assert self.photo.depth is not None
        sight = self.sight
        depth, measured = where_measured(self.photo.depth(self.surface.pixels))
        depth, z = depth / self.radius, sight.position[..., 2]
        slant = (sight.normal * sight.position).sum(-1) / z.clamp_min(1e-6)
        error, usable = slant * (z - depth), measured & on_object & (slant < -0.15)
        typical = typical_of(error, usable)
        scale = typical.clamp_min(0.15 * sight.cell)
        weight = trust(error / scale) * usable / scale.square()
        self._add(sight.position, sight.normal, error, weight)
        gap = (z - depth) * slant.abs().clamp_min(0.3)
        off = 1 - trust(gap / (0.015 + 0.7 * sight.cell)).sqrt()
        may_hide = 0.7 if self.photo.mask is None else torch.where(on_object, 1.0, 0.2)
        cost = torch.where(measured, off * torch.where(gap > 0, may_hide, 1.5), 0.5)
        self.verdict.costs["depth"] = mean_of(cost, self.surface.seen)
        self.verdict.matched["depth"] = share_of(gap.abs() < 2 * CLOSE, measured & on_object)
        self.verdict.errors["depth"] = typical[:, 0] * self.radius

    def _shading(self, usable: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Colours belong to the albedo, under whatever smooth lighting suits them best.

        Returns (B, M, 3) expected tones, the photo's brightness, and the tones' typical error.
        """
        sight, pixels = self.sight, self.surface.pixels
        axes = facing(sight.centre[:, 0])[:, :2]
        nudges = self._pixels(sight.centre + sight.cell * axes) - self._pixels(sight.centre)
        reach = 0.5 * max(1, 1 / self.spacing)
        star = torch.cat([nudges, -nudges], dim=1)[:, None] * reach
        around = self.photo.colors(pixels[:, :, None] + star, self.spacing)
        brightness = mean_of(around.mean((2, 3)), usable).clamp_min(1e-4)[:, None, None]
        tones = colors.tone(around / brightness[..., None])
        color, tone = around.mean(2) / brightness, tones.mean(2)
        albedo = sight.albedo / sight.albedo.mean((1, 2), keepdim=True).clamp_min(1e-6)
        basis, weight = harmonics(sight.normal), usable.float()
        if unmasked := self.photo.mask is None:
            weight = colors.under_one_light(tone, albedo, usable)
        for _ in range(2):
            expected = colors.tone(colors.lit(albedo, basis, color, weight))
            error = colors.distance(tone, expected)
            scale = (typical := typical_of(error, usable)).clamp_min(0.01)
            weight = trust(error / scale) * usable
        # The three channels' equations sum to two, along the axes of their gradients' spread.
        slopes = (tones[:, :, :2] - tones[:, :, 2:]) / (2 * reach * sight.cell)
        gradient = (slopes.mT @ axes[:, None]).flatten(1, 2)
        ray = sight.position.repeat_interleave(3, dim=1)
        gradient = gradient - normalize(sight.centre, dim=-1) * (
            (gradient * ray).sum(-1, keepdim=True) / ray.norm(dim=-1, keepdim=True)
        )
        # Noise has a slope too, and would hold a pose back.
        steepness = slopes.square().mean((2, 3)).sqrt()
        clear = 1 - trust(steepness / typical_of(steepness, usable).clamp_min(1e-6) / 1.3).sqrt()
        if unmasked and sight.cell < FINE:  # Where it blurs into the background, it would shrink.
            for way in torch.cat([axes, -axes], dim=1).split(1, dim=1):
                clear = clear * sight.covers(sight.position + way * (3.5 * reach * sight.cell))
        pull = (weight * clear.square() / scale.square() * COLOR_WEIGHT).repeat_interleave(3, dim=1)
        self._add(ray, gradient, (tone - expected).flatten(1), pull)
        cost = (0.7 if unmasked and sight.cell > ROUGH else 2) * colors.mismatch(error, usable)
        if unmasked:
            cost += colors.unlike_the_object(tone, albedo, error, weight, usable)
        self.verdict.costs["color"] = cost
        self.verdict.errors["color"] = 2 * typical[:, 0]
        return expected, brightness, scale

    def _color_edges(
        self, lines: Tensor, expected: Tensor, brightness: Tensor, scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        """How much each step along the lines looks like one from the object to something else.

        With the change at each step.
        """
        seen = self.photo.colors(lines, self.spacing)
        if self.sight.cell < ROUGH:  # Single pixels are noisy, so average along the outline.
            along = (lines[:, :, 1:2] - lines[:, :, :1]).flip(-1) * lines.new_tensor([-1, 1])
            beside = (self.photo.colors(lines + k * along, self.spacing) for k in (-1.5, 1.5))
            seen = sum(beside, seen) / 3
        tones = colors.tone(seen / brightness[..., None])
        skip = max(1, expected.shape[1] // 512)
        nearest = skip * torch.cdist(self.outline.pixels, self.surface.pixels[:, ::skip]).argmin(-1)
        own = expected.gather(1, nearest[..., None].expand(-1, -1, 3))[:, :, None]
        unlike = (tones - own).square().mean(-1)
        like = 1 / (1 + unlike / (scale[..., None].square() * 4 + 0.1**2))
        contrast = tones.diff(dim=2).square().mean(-1).sqrt()
        inside, outside = _sides(like, 1 - like)
        clear = contrast.square() / (contrast.square() + CONTRAST**2)
        return clear * (0.2 + 0.8 * inside) * (0.4 + 0.6 * outside) * 1.5, seen.diff(dim=2)

    def _depth_edges(self, lines: Tensor) -> tuple[Tensor, Tensor]:
        assert self.photo.depth is not None
        depth, measured = where_measured(self.photo.depth(lines))
        behind = depth / self.radius - self.sight.outline[..., 2:]
        tolerance = 0.1 + 2 * self.sight.cell
        same = (behind < tolerance) & (behind > -3 * tolerance) & measured
        inside, outside = _sides(same.float(), torch.where(measured, behind > tolerance, 0.4))
        return inside * outside, (inside * outside)[..., None]

    def _edges(
        self,
        name: str,
        strength: Tensor,
        changes: Tensor,
        usable: Tensor,
        stride: float,
        least: float,
    ) -> None:
        """The outline belongs on the likeliest edge near it. `strength` is (B, N, steps)."""
        steps = torch.arange(1 - REACH, REACH, device=strength.device)
        best, place = (strength * (-(steps / (0.8 * REACH)).square()).exp()).max(-1, keepdim=True)
        error = -(_middle(changes, place, 2 if self.sight.cell < FINE else 1) + 1 - REACH) * stride
        typical = typical_of(error, usable & (best[..., 0] > 0.1))
        scale = typical.clamp_min(least * stride)
        weight = best[..., 0] * trust(error / scale) * usable / scale.square()
        self._add(self.sight.outline, self._across_outline(), error, weight)
        near = (strength * (-(steps / 1.2).square()).exp()).amax(-1)
        hit = trust(2 * error / stride) * (best[..., 0] > 0.1)
        self.verdict.costs[name] = mean_of(2 - near.clamp_max(1) - hit, usable)
        # A pose that tucks a thin part away must not gain by having less outline to explain.
        self.verdict.costs[name] += 0.5 * (-self.sight.perimeter * mean_of(hit, usable) / 6).exp()
        close = error.abs() < 2 * least * max(1, 1 / self.spacing)
        self.verdict.matched[name] = share_of(close & (best[..., 0] > 0.1), usable, 0.7)
        self.verdict.errors[name] = typical[:, 0] * self.spacing

    def _across_outline(self) -> Tensor:
        """The gradient, by a point of the outline, of its distance outwards in samples."""
        outward, ray = self.sight.outward, self.sight.outline
        ahead = normalize(self.sight.centre, dim=-1)
        lean = (outward * ray).sum(-1, keepdim=True) / (ahead * ray).sum(-1, keepdim=True)
        return (outward - ahead * lean) / outward.square().sum(-1, keepdim=True).clamp_min(1e-12)

    def _add(self, points: Tensor, gradient: Tensor, error: Tensor, weight: Tensor) -> None:
        """Equations that each say how one error changes as one point moves."""
        turning = torch.linalg.cross(points - self.sight.centre, gradient)
        rows = torch.cat([turning, gradient, error[..., None]], dim=-1).nan_to_num(0, 0, 0)
        weighted = rows * (weight.nan_to_num(0, 0, 0) / weight.shape[1])[..., None]
        self.verdict.system = self.verdict.system + weighted.mT @ rows

    def _pixels(self, points: Tensor) -> Tensor:
        return self.photo.camera.project(points).nan_to_num(0).clamp(-1e6, 1e6)

    def _spots(self, points: Tensor) -> Spots:
        pixels = self._pixels(points)
        seen = self.photo.holds(pixels) & (points[..., 2] > 0) & (self.sight.area[:, None] > 0)
        if self.photo.others is None:
            return Spots(pixels, seen, torch.zeros_like(seen))
        depth, there = where_measured(self.photo.others(pixels))
        hidden = there & (depth / self.radius < points[..., 2])
        return Spots(pixels, seen & ~hidden, there & ~hidden)


def _middle(changes: Tensor, place: Tensor, reach: int) -> Tensor:
    """Where an edge near each place lies, as the centroid of (B, N, steps, C) changes across it.

    In linear light neither blur nor noise moves a centroid, as they would a peak.
    """

    def around(place: Tensor, reach: int) -> tuple[Tensor, Tensor]:
        places = place + torch.arange(-reach, reach + 1, device=place.device)
        rows = places.clamp(0, changes.shape[2] - 1)
        return places, changes.take_along_dim(rows[..., None], 2) * (rows == places)[..., None]

    places, near = around(place, 1)
    peak = places.gather(2, near.square().sum(-1).argmax(2, keepdim=True))
    places, near = around(peak, reach)
    shares = (near * near.sum(2, keepdim=True)).sum(-1)
    offset = (shares * (places - peak)).sum(-1) / shares.sum(-1).clamp_min(1e-12)
    return peak[..., 0] + offset.clamp(-reach / 2, reach / 2)


def _sides(inside: Tensor, outside: Tensor) -> tuple[Tensor, Tensor]:
    """For each step along lines: the mean of two samples before it, and of two after it."""
    before = torch.cat([inside[..., :1], inside[..., :-2]], dim=-1) + inside[..., :-1]
    after = torch.cat([outside[..., 2:], outside[..., -1:]], dim=-1) + outside[..., 1:]
    return before / 2, after / 2
