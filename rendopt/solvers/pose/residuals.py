"""The comparison of a hypothesis render with a photo, to which each term adds its residuals.

Every term is robust. It weighs a residual by how it compares with the others of its hypothesis, so
that occluded, shiny or shadowed points drop out as the rest fall into place.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .object_model import HypothesisRender
from .photo import Photo

COARSE_SAMPLE, FINE_SAMPLE = 0.04, 0.02
"""Sample sizes in radii, which the default levels cross after 48 and after 72 samples. Above the
first, hypotheses are far off, and terms favour a wide basin. Below the second, they avoid bias."""
INLIER_DISTANCE = 0.025
"""An outline within this many radii of the mask's agrees with it, allowing for a rough mask."""


class Residuals(NamedTuple):
    """The n scalar residuals of one kind for each of B hypotheses, linearised."""

    value: Tensor
    """(B, n) residuals, in a unit that depends on their kind."""
    point: Tensor
    """(B, n, 3) points of the object on which they depend, in the camera frame and in radii."""
    gradient: Tensor
    """(B, n, 3) derivatives of the residuals with respect to their points."""
    weight: Tensor
    """(B, n) robust weights over squared scales, which cancel the residuals' unit."""


class Projection(NamedTuple):
    """Where n points of each of B hypotheses fall in a photo."""

    pixels: Tensor
    """(B, n, 2) pixel coordinates."""
    visible: Tensor
    """(B, n) flags for the points that are within the photo, not ignored, and behind no other
    object."""
    ignored: Tensor
    """(B, n) flags for the points on pixels that the photo marks as saying nothing."""
    overlaps: Tensor
    """(B, n) flags for the points that lie in front of another of the scene's objects."""


class Comparison:
    """B hypotheses projected into one photo, with what each term makes of them, by its name.

    `radius` holds the (B, 1) radii of the hypotheses, in scene units.
    """

    def __init__(self, render: HypothesisRender, photo: Photo, radius: Tensor) -> None:
        self.render, self.photo, self.radius = render, photo, radius
        self.surface, self.outline = self._locate(render.position), self._locate(render.outline)
        self.outward = self.project(render.outline + render.outward) - self.outline.pixels
        """(B, N, 2) outward normals of the outline in the photo, in pixels and one sample long."""
        self.spacing = float(self.outward[:, :8].norm(dim=-1).median().clamp(1e-3, 1e4))
        """The width of a sample in pixels: the median over a few points of every hypothesis."""
        self.resolution = max(1, 1 / self.spacing)
        """The smallest length that both render and photo resolve, in samples."""
        self.residuals: dict[str, Residuals] = {}
        """What moves the hypotheses."""
        self.costs: dict[str, Tensor] = {}
        """What ranks them: (B,) costs, which are 0 for a perfect match and of order 1 for none."""
        self.errors: dict[str, Tensor] = {}
        """(B,) typical residuals, in pixels, in scene units or as fractions of the brightness."""
        self.inliers: dict[str, Tensor] = {}
        """(B,) fractions of the points that agree with the photo, if only roughly."""

    def project(self, points: Tensor) -> Tensor:
        """Return finite (..., 2) pixel coordinates for (..., 3) points in the camera frame."""
        return self.photo.camera.project(points).nan_to_num(0).clamp(-1e6, 1e6)

    def outline_residuals(self, offset: Tensor, weight: Tensor) -> Residuals:
        """Linearise the (B, N) offsets, in samples, by which the outline lies outside its target.

        The target is taken to be parallel to the outline. For an outline point ``p`` with
        `outward` vector ``o``, and the virtual camera's axis ``a``, perspective projection gives::

            ∂r/∂p = (o - a (o·p) / (a·p)) / |o|²
        """
        outward, point = self.render.outward, self.render.outline
        axis = normalize(self.render.centre, dim=-1)
        lean = (outward * point).sum(-1, keepdim=True) / (axis * point).sum(-1, keepdim=True)
        gradient = (outward - axis * lean) / outward.square().sum(-1, keepdim=True).clamp_min(1e-12)
        return Residuals(offset, point, gradient, weight)

    def _locate(self, points: Tensor) -> Projection:
        pixels = self.project(points)
        rendered = self.render.solid_angle[:, None] > 0
        ignored = self.photo.ignores(pixels)
        visible = self.photo.contains(pixels) & (points[..., 2] > 0) & rendered & ~ignored
        if self.photo.occluders is None:
            return Projection(pixels, visible, ignored, torch.zeros_like(visible))
        depth, occupied = self.photo.occluders.depth(pixels)
        hidden = occupied & (depth / self.radius < points[..., 2])
        return Projection(pixels, visible & ~hidden, ignored, occupied & ~hidden)
