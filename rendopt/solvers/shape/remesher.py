"""Continuous remeshing: steps the vertices of a closed mesh, and edits it as they move.

The idea is Palfinger's ("Continuous remeshing for inverse rendering", 2022). Each vertex has a
target edge length, which is also the scale of its steps. It grows where the surface is travelling
and shrinks where it has arrived, so the mesh goes from coarse to fine by itself.

Positions and lengths are in object space. `progress` is how far along the fit is, from 0 to 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import FitError
from ...geometry.normals import face_normals
from ...geometry.rings import OneRings, dot, tangential
from ...optim.adam import Moments
from .edits import NORMAL, POSITION, TARGET_LENGTH
from .manifold import Manifold
from .remesh_options import RemeshOptions

MAX_VERTICES = 2**16
"""The default vertex budget, which bounds the time and memory of a step."""
MAX_STIFFNESS = 0.25
"""The cap on the weight of a step against ripples, however much smoothing is asked for. The step
is explicit, so a larger one would overshoot and make ripples grow."""
QUANTILE_SAMPLES = 2000
"""About how many gradients their robust scale is taken from, which spares sorting them all."""
EPSILON = 1e-18
"""Keeps a quotient finite where an area or a curvature is zero."""


@dataclass(frozen=True)
class RemeshLimits:
    """What the views and the user's settings say about the remeshing of one object."""

    pixel_width: float
    """The width of a pixel at the object's distance, in object units."""
    extent: float
    """The square root of the area of the object's silhouette, in object units."""
    max_vertices: int = MAX_VERTICES
    """The vertex budget."""
    smoothing: float = 1.0
    """A factor on tension and stiffness."""
    lr: float = 1.0
    """A factor on the length of the steps."""


class Remesher:
    """Adam with a step size for each vertex, on a mesh whose connectivity it keeps changing.

    The caller holds the (V, 3) vertices. It adds `step` to them at each step, and replaces them
    with those of `remeshed` whenever that is `is_due`.

    Attributes:
        faces: (F, 3): the current faces.
        target_lengths: (V, 1): each vertex's target edge length.
        moments: Adam's (V, 3) first and (V, 1) second moments. One second moment serves all three
            axes, so that steps favour no axis.
    """

    def __init__(
        self, manifold: Manifold, vertices: Tensor, limits: RemeshLimits, options: RemeshOptions
    ) -> None:
        self.limits, self.options = limits, options
        self._set_connectivity(manifold, vertices.device)
        edges = vertices[self.faces[:, 0]] - vertices[self.faces[:, 1]]
        self.target_lengths = edges.norm(dim=1).mean().repeat(len(vertices), 1)
        self.moments = Moments(torch.zeros_like(vertices), torch.zeros_like(self.target_lengths))

    def _set_connectivity(self, manifold: Manifold, device: torch.device) -> None:
        self.manifold = manifold
        self.faces = torch.from_numpy(manifold.faces).to(device)
        self._rings = OneRings(self.faces, self.limits.extent)

    def step(self, vertices: Tensor, gradient: Tensor, progress: float) -> Tensor:
        """The (V, 3) step for the loss's (V, 3) gradient. It also adapts the target lengths."""
        limits, options, rings = self.limits, self.options, self._rings
        normals, areas = rings.normals(vertices)
        decay = options.settled_step ** _ramp(options.settling, progress)
        # The umbrella Laplacian, in target lengths, with the sign that makes it a gradient.
        laplacian = (vertices - rings.mean(vertices)) / self.target_lengths
        norms = dot(gradient, gradient).sqrt_()
        clip = options.gradient_clip * _robust_scale(norms, options.typical_quantile)
        uphill = gradient * (options.gradient_clip / norms.clamp_min(clip))
        uphill += laplacian * (limits.smoothing * options.tension * decay**options.tension_decay)
        velocity = self.moments.velocity(uphill, dot(uphill, uphill).sqrt_(), options.betas)
        speed = dot(velocity, velocity).sqrt_()
        smoothing = (options.velocity_smoothing * speed).clamp_max(1)
        velocity = velocity.lerp(rings.mean(velocity), smoothing)
        relaxation = options.relaxation * tangential(laplacian, normals)
        change: Tensor = decay * (limits.lr * options.step * velocity + relaxation)
        # Stiffness does not decay, or the ripples would grow back.
        if stiffening := _ramp(options.stiffening, progress):
            stiffness = min(MAX_STIFFNESS, limits.smoothing * options.stiffness) * stiffening
            change += stiffness * dot(rings.ripple(laplacian), normals) * normals
        change *= -self.target_lengths
        if progress < options.last_remesh:
            self._adapt_target_lengths(speed, normals, areas, progress)
        return change

    def _adapt_target_lengths(
        self, speed: Tensor, normals: Tensor, areas: Tensor, progress: float
    ) -> None:
        """Let the target lengths follow the speed, within bounds from curvature and the budget."""
        limits, options = self.limits, self.options
        # The more that the normals of a one-ring differ, the shorter their mean is.
        mean_normal = self._rings.mean(normals)
        curvature = ((1 - dot(mean_normal, mean_normal)).clamp_min(0) / (areas + EPSILON)).sqrt()
        # One-ring means are taken three columns at a time.
        means = self._rings.mean(torch.cat([curvature, speed, self.target_lengths], 1))
        curvature, ring_speed, ring_lengths = means.split(1, 1)
        curvature = (curvature / (curvature.mean() + EPSILON)).clamp(*options.curvature_range)
        grading = curvature**options.curvature_exponent
        # In a mesh of equilateral triangles with edges l, a vertex has an area of l^2 sqrt(3) / 2.
        demand = (areas / grading.square()).sum() * limits.extent**2 / (math.sqrt(3) / 2)
        affordable = (demand / limits.max_vertices).sqrt()
        finest = grading * affordable.clamp_min(options.finest_pixels * limits.pixel_width)
        coarsest = finest.clamp_min(options.coarsest * limits.extent)
        coarsest = coarsest * (finest / coarsest) ** _ramp(options.refining, progress)
        growth = 1 + options.growth_rate * ((speed + ring_speed) / 2 - options.neutral_speed)
        wanted = self.target_lengths.lerp(ring_lengths, options.length_smoothing) * growth
        self.target_lengths = wanted.lerp(wanted.clamp(finest, coarsest), options.clamp_rate)

    def is_due(self, progress: float) -> bool:
        """Whether to remesh after this step. A mesh over its budget is remeshed after each."""
        scheduled = self.moments.count % self.options.remesh_every == 0
        over_budget = len(self.target_lengths) > self.limits.max_vertices
        return over_budget or (scheduled and progress < self.options.last_remesh)

    def remeshed(
        self, vertices: Tensor, carried: list[Tensor], progress: float
    ) -> tuple[Tensor, list[Tensor]]:
        """Edit the mesh towards its target lengths, which replaces `faces`.

        Returns:
            The new (V', 3) vertices, and each of the (V, C) `carried` values interpolated to them.

        Raises:
            FitError: If the mesh's topology does not allow it to meet its vertex budget.
        """
        moments, options, budget = self.moments, self.options, self.limits.max_vertices
        normals = self._rings.normals(vertices)[0]
        parts = [vertices, self.target_lengths, normals, moments.mean, moments.square, *carried]
        attributes = torch.cat(parts, dim=1).cpu().numpy()
        # The passes work in extents, so that squared areas stay within single precision.
        attributes[:, POSITION:NORMAL] /= np.float32(self.limits.extent)
        manifold, attributes = self.manifold.remeshed(attributes, budget, options)
        passes_left = options.budget_passes
        while len(attributes) > budget and progress > options.refining[0]:
            if not passes_left:
                raise FitError(f"this shape's holes or parts need more than {budget} vertices")
            passes_left -= 1
            attributes[:, TARGET_LENGTH] *= options.budget_coarsening
            manifold, attributes = manifold.remeshed(attributes, max_vertices=0, options=options)
        if moments.count % options.reorder_every == 0:
            manifold, order = manifold.reordered(attributes[:, POSITION:TARGET_LENGTH])
            attributes = attributes[order]
        attributes[:, POSITION:NORMAL] *= np.float32(self.limits.extent)
        self._set_connectivity(manifold, vertices.device)
        columns = torch.from_numpy(attributes).to(vertices).split([p.shape[1] for p in parts], 1)
        vertices, self.target_lengths, _, mean, square, *carried = map(Tensor.contiguous, columns)
        self.moments = Moments(mean, square, moments.count)
        return vertices, carried


VANISHED_DIAGONAL = 0.03
"""A mesh whose box's diagonal is below this share of `RemeshLimits.extent` cannot recover."""
SHRUNK_DIAGONAL = 0.8
"""Below this share of its largest diagonal so far, a mesh is shrinking and not on its way up."""
LEAST_SPHERICITY = 0.1
"""Below this, a mesh is flat or partly inside out. A sphere has 1, and 0 encloses no volume."""
CRUMPLED_AGREEMENT = 0.5
"""Where normals agree less than this with their neighbours', on average, a flat mesh is crumpled.
One that has been fitted to a thin sheet agrees more, since it folds only at its rim."""


@dataclass
class CollapseWatch:
    """Notices that a mesh has collapsed, and remembers the last state in which it was sound.

    A mesh that no target holds up shrinks, crumples and turns inside out, many steps before it
    vanishes. But a tiny start crumples too before it grows, and a fit to a thin sheet has no
    volume, so the first unsound step must not stop the fit: it has to be rolled back later.
    """

    extent: float
    """`RemeshLimits.extent`, in object units."""
    last_sound: Any
    """The snapshot to roll back to. The first is that of the start."""
    largest_diagonal: float = 0.0

    def has_collapsed(
        self, vertices: Tensor, faces: Tensor, is_last_step: bool, snapshot: Callable[[], Any]
    ) -> bool:
        """Judge (V, 3) vertices in object space, and keep a `snapshot()` if the mesh is sound.

        A mesh has collapsed once it has all but vanished, or if the fit ends while it is shrunken
        and crumpled. One that is large enough to fill its silhouette is not examined further.
        """
        diagonal = float((vertices.amax(0) - vertices.amin(0)).norm())
        self.largest_diagonal = max(self.largest_diagonal, diagonal)
        if diagonal < VANISHED_DIAGONAL * self.extent:
            return True
        if diagonal >= self.extent:
            return False
        rings = OneRings(faces, self.extent)
        normals = rings.normals(vertices)[0]
        agreement = dot(normals, rings.mean(normals))
        has_volume = _sphericity((vertices - vertices.mean(0)) / diagonal, faces) > LEAST_SPHERICITY
        if has_volume and agreement.min() > 0:
            self.last_sound = snapshot()
        # Only what is as coarse as a tetrahedron has both a volume and a negative mean agreement.
        crumpled = bool(agreement.mean() < (0 if has_volume else CRUMPLED_AGREEMENT))
        return is_last_step and crumpled and diagonal < SHRUNK_DIAGONAL * self.largest_diagonal


def _sphericity(vertices: Tensor, faces: Tensor) -> float:
    """A closed mesh's signed volume over that of the sphere with the same area."""
    normals = face_normals(vertices, faces)
    volume = (vertices[faces[:, 0]] * normals).sum() / 6
    area = normals.norm(dim=1).sum() / 2
    return float(6 * math.sqrt(math.pi) * volume / area**1.5)


def _ramp(interval: tuple[float, float], progress: float) -> float:
    """0 before an interval of progress, 1 after it, and linear in between."""
    return min(1.0, max(0.0, (progress - interval[0]) / (interval[1] - interval[0])))


def _robust_scale(norms: Tensor, quantile: float) -> Tensor:
    """A quantile of the non-zero (V, 1) gradient norms. With masks alone, most are zero."""
    sample = norms[:: len(norms) // QUANTILE_SAMPLES + 1]
    return torch.where(sample > 0, sample, torch.nan).nanquantile(quantile).nan_to_num(1.0)
