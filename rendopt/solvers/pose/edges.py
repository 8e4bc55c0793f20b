"""The `edges` and `depth_edges` terms, which fit the outline to the photo when it has no mask.

As in edge-based trackers, a *search line* crosses the outline at each of its points. The photo is
read at L taps along it, from inside to outside, and each of the L - 1 gaps between taps gets a
*strength*: how much it looks like a step from the object to something else.
"""

import torch
from torch import Tensor

from . import robust
from .colors import Appearance, to_tone, tone_distance
from .residuals import COARSE_SAMPLE, FINE_SAMPLE, Comparison

REACH = 6
"""Taps on each side of the outline. More would widen the basin, but also meet more clutter."""
MIN_TAP_PIXELS = 0.5
"""Taps are a sample apart, but no closer than this many pixels, which would add no detail."""
SEARCH_WIDTH, COST_WIDTH = 0.8 * REACH, 1.2
"""Widths in taps of two Gaussian windows. The wide one prefers the nearer of two edges as the
target. The narrow one makes the cost reward only an edge that the outline already lies on."""
MIN_STRENGTH = 0.1
"""A search line whose best strength is below this has found only noise."""
MIN_SCALES = {"edges": 0.3, "depth_edges": 1.0}
"""The least robust scale of each term, in taps. Only colour places an edge between taps."""
SHORT_OUTLINE_COST, SHORT_OUTLINE = 0.5, 6
"""A cost that decays with the length of outline that lies on edges, over about one circumference
in radii. Without it, a hypothesis that tucks a thin part away would have less to explain."""
MIN_USABLE = 0.7
"""Inliers count against at least this share of the outline that is not ignored, as a short one fits
by chance."""

SMOOTHING_TAPS = 1.5
"""Below the coarse levels, colours are averaged this far to each side of a line, against noise."""
MAX_COLOR_POINTS = 512
"""About this many surface points are searched for the one nearest to each outline point."""
SAME_TONE = 0.1
"""Within this tone distance, widened by twice the robust scale, a tap looks like the object."""
HALF_CONTRAST = 0.1
"""The tone distance between two taps that counts as half of a clear edge."""
INSIDE_FLOOR, OUTSIDE_FLOOR = 0.2, 0.4
"""The strength that an edge keeps if its inner side is unlike the object, and if its outer side is
like it. Lighting is predicted poorly at the rim, and a background may share the object's colour."""
COLOR_GAIN = 1.5
"""Scales colour strengths, whose three factors are each below 1, so that a good edge nears 1."""

SAME_DEPTH_RADII, SAME_DEPTH_SAMPLES = 0.1, 2
"""A tap that is deeper than the outline by more than the sum of these shows the background."""
RIM_BULGE = 3
"""A tap on the object may be that many times as far in front, as it curves towards the camera."""
HOLE_AS_BACKGROUND = 0.4
"""How much a hole in the depth map counts as background. Sensors often leave one beside an edge."""


def add_edge_terms(view: Comparison, appearance: Appearance | None, usable: Tensor) -> None:
    """Add the residuals that bring the outline onto the likeliest edge in colour and in depth.

    If that edge lies ``e`` samples outwards along the search line, the residual is ``r = -e``.
    `Comparison.outline_residuals` gives its Jacobian. `appearance` is None for a photo without
    colour, and `usable` flags the (B, N) outline points that count.
    """
    stride = max(1.0, MIN_TAP_PIXELS / view.spacing)  # Samples from one tap to the next.
    taps = stride * (torch.arange(-REACH, REACH, device=usable.device) + 0.5)
    lines = view.outline.pixels[:, :, None] + taps[:, None] * view.outward[:, :, None]
    edges = {} if appearance is None else {"edges": _color_edges(view, lines, appearance)}
    if view.photo.depth_map is not None:
        edges["depth_edges"] = _depth_edges(view, *view.photo.depth_map.depth(lines))

    gaps = torch.arange(1 - REACH, REACH, device=usable.device)
    window = 2 if view.render.sample_size < FINE_SAMPLE else 1  # Blur spans more of finer taps.
    ignored = view.photo.ignores(lines)
    between_known = ~(ignored[..., 1:] | ignored[..., :-1])
    known_share = 1 - view.outline.ignored.float().mean(1)
    min_usable = (MIN_USABLE * known_share).clamp_min(robust.MIN_USABLE)
    for term, (all_strengths, changes) in edges.items():
        strength = all_strengths * between_known
        best, index = (strength * (-(gaps / SEARCH_WIDTH).square()).exp()).max(-1)
        found = best > MIN_STRENGTH
        offset = -(_edge_centroid(changes, index[..., None], window) + 1 - REACH) * stride
        weight, scale, typical = robust.reweight(offset, usable & found, MIN_SCALES[term] * stride)
        weight = best * weight * usable / scale.square()
        view.residuals[term] = view.outline_residuals(offset, weight)

        # A point's cost has two parts from 0 to 1: for a weak edge, and for a distant one.
        nearby = (strength * (-(gaps / COST_WIDTH).square()).exp()).amax(-1).clamp_max(1)
        on_edge = robust.geman_mcclure_weight(2 * offset / stride) * found
        length = view.render.perimeter * robust.padded_mean(on_edge, usable)
        view.costs[term] = robust.padded_mean(2 - nearby - on_edge, usable)
        view.costs[term] += SHORT_OUTLINE_COST * (-length / SHORT_OUTLINE).exp()
        close = offset.abs() < 2 * MIN_SCALES[term] * view.resolution
        view.inliers[term] = robust.inlier_share(close & found, usable, min_usable)
        view.errors[term] = typical * view.spacing


def _color_edges(view: Comparison, lines: Tensor, appearance: Appearance) -> tuple[Tensor, Tensor]:
    """Return (B, N, L - 1) strengths and (B, N, L - 1, 3) changes in linear colour.

    `lines` holds the taps' (B, N, L, 2) pixels. A strong edge has contrast, the object's predicted
    colour on its inner side, and another colour on its outer side.
    """
    colors = view.photo.colors(lines, view.spacing)
    if view.render.sample_size < COARSE_SAMPLE:
        tangent = (lines[:, :, 1:2] - lines[:, :, :1]).flip(-1) * lines.new_tensor([-1, 1])
        for shift in (-SMOOTHING_TAPS, SMOOTHING_TAPS):
            colors = colors + view.photo.colors(lines + shift * tangent, view.spacing)
        colors = colors / 3
    tones = to_tone(colors / appearance.brightness[..., None])
    skip = max(1, appearance.tones.shape[1] // MAX_COLOR_POINTS)
    nearest = skip * torch.cdist(view.outline.pixels, view.surface.pixels[:, ::skip]).argmin(-1)
    predicted = appearance.tones.take_along_dim(nearest[..., None], 1)[:, :, None]
    variance = (2 * appearance.scale[..., None]).square() + SAME_TONE**2
    like_object = 1 / (1 + (tones - predicted).square().mean(-1) / variance)
    inside, outside = _side_means(like_object, 1 - like_object)
    contrast = tone_distance(tones[:, :, 1:], tones[:, :, :-1]).square()
    strength = contrast / (contrast + HALF_CONTRAST**2)
    strength = strength * (INSIDE_FLOOR + (1 - INSIDE_FLOOR) * inside)
    strength = strength * (OUTSIDE_FLOOR + (1 - OUTSIDE_FLOOR) * outside)
    return strength * COLOR_GAIN, colors.diff(dim=2)


def _depth_edges(view: Comparison, depth: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, N, L - 1) strengths for the taps' (B, N, L) depths, and again as the changes.

    A strong edge has the outline's depth on its inner side, and a greater one on its outer side.
    """
    behind = depth / view.radius[..., None] - view.render.outline[..., 2:]
    tolerance = SAME_DEPTH_RADII + SAME_DEPTH_SAMPLES * view.render.sample_size
    on_object = (behind < tolerance) & (behind > -RIM_BULGE * tolerance) & measured
    background = torch.where(measured, behind > tolerance, HOLE_AS_BACKGROUND)
    strength = torch.mul(*_side_means(on_object.float(), background))
    return strength, strength[..., None]


def _edge_centroid(changes: Tensor, index: Tensor, window: int) -> Tensor:
    """Return the (B, N) fractional gap indices of the edges near (B, N, 1) whole ones.

    Each is the centroid of the (B, N, L - 1, C) changes within `window` gaps of the largest change
    beside `index`. In linear light, neither blur nor noise biases a centroid as they would a peak.
    """

    def around(centre: Tensor, reach: int) -> tuple[Tensor, Tensor]:
        indices = centre + torch.arange(-reach, reach + 1, device=centre.device)
        valid = indices.clamp(0, changes.shape[2] - 1)
        return indices, changes.take_along_dim(valid[..., None], 2) * (valid == indices)[..., None]

    indices, nearby = around(index, 1)
    peak = indices.gather(2, nearby.square().sum(-1).argmax(2, keepdim=True))
    indices, nearby = around(peak, window)
    # Each change counts by its component along the whole change across the edge.
    mass = (nearby * nearby.sum(2, keepdim=True)).sum(-1)
    offset = (mass * (indices - peak)).sum(-1) / mass.sum(-1).clamp_min(1e-12)
    return peak[..., 0] + offset.clamp(-window / 2, window / 2)


def _side_means(inside: Tensor, outside: Tensor) -> tuple[Tensor, Tensor]:
    """Average `inside` over the two taps before each gap, and `outside` over the two after it."""
    before = torch.cat([inside[..., :1], inside[..., :-2]], dim=-1) + inside[..., :-1]
    after = torch.cat([outside[..., 2:], outside[..., -1:]], dim=-1) + outside[..., 1:]
    return before / 2, after / 2
