"""Steps the vertices of a closed mesh, and keeps remeshing it as they move.

The idea is Palfinger's ("Continuous remeshing for inverse rendering", 2022): each vertex has a
size, which is both the length of its edges and the scale of its steps. It grows where the surface
is travelling and shrinks where it has arrived, so the mesh goes from coarse to fine by itself.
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
from ...geometry.rings import Rings, dot, tangential
from ...optim.adam import Moments
from .manifold import Manifold
from .passes import SIZE

BETAS = (0.6, 0.8)
STEP, EVENING = 0.3, 0.2
"""In sizes: a vertex's longest step, and its step along the surface to its neighbours' middle."""
TENSION, STIFFNESS, MOST_STIFFNESS = 1.0, 0.11, 0.25
"""How hard a vertex is drawn to that middle, against a typical gradient; and the share of a ripple
that a step takes out. Smooth normals hide ripples, so no image would."""
OUTLIER = 5.0
"""No gradient counts for more than this many typical ones."""

CRUISING, GROWTH = 0.4, 0.25
"""The share of the longest step at which a size stays as it is, and how fast it follows that."""
FINEST, COARSEST = 2.0, 0.12
"""Sizes: in pixels, and as a share of the extent."""
SHRINKING, STIFFENING, SETTLING, LAST_REMESH = (0.25, 0.6), (0.4, 0.55), (0.6, 1.0), 0.9
"""In progress: when even a travelling mesh becomes fine; when stiffness sets in, which would keep
limbs from growing before; and when steps and tension fall to about a tenth."""
REORDERED_EVERY = 16

MOST_VERTICES = 2**16
MOST_PASSES = 80
"""Of collapses, to bring a mesh within its budget."""


@dataclass(frozen=True)
class Limits:
    """Lengths are in the mesh's own units."""

    pixel: float
    extent: float
    """About the side of a square as large as the object's silhouette."""
    vertices: int = MOST_VERTICES
    smoothing: float = 1.0
    lr: float = 1.0
    """Both multiply the usual amount."""


class Reshaper:
    def __init__(self, manifold: Manifold, vertices: Tensor, limits: Limits) -> None:
        self.limits = limits
        self._adopt(manifold, vertices.device)
        edges = vertices[self.faces[:, 0]] - vertices[self.faces[:, 1]]
        self.sizes = edges.norm(dim=1).mean().repeat(len(vertices), 1)
        # One mean square serves all three axes, so that steps favour no axis.
        self.moments = Moments(torch.zeros_like(vertices), torch.zeros_like(self.sizes))

    def _adopt(self, manifold: Manifold, device: torch.device) -> None:
        self.manifold, self.faces = manifold, torch.from_numpy(manifold.faces).to(device)
        self._rings = Rings(self.faces, self.limits.extent)

    def change(self, vertices: Tensor, gradient: Tensor, progress: float) -> Tensor:
        """The next step. The sizes follow."""
        normals, areas = self._rings.normals(vertices)
        settled = 0.1 ** _through(SETTLING, progress)
        offset = (vertices - self._rings.mean(vertices)) / self.sizes
        strength = dot(gradient, gradient).sqrt_()
        typical = _typical(strength)
        pull = gradient * (OUTLIER / strength.clamp_min(OUTLIER * typical))
        pull += offset * (self.limits.smoothing * TENSION * settled**1.1)
        velocity = self.moments.velocity(pull, dot(pull, pull).sqrt_(), BETAS)
        speed = dot(velocity, velocity).sqrt_()
        # What travels, travels with its neighbours.
        velocity = velocity.lerp(self._rings.mean(velocity), (0.7 * speed).clamp_max(1))
        sideways = tangential(offset, normals)
        change: Tensor = settled * (self.limits.lr * STEP * velocity + EVENING * sideways)
        if stiffening := _through(STIFFENING, progress):
            stiffness = min(MOST_STIFFNESS, self.limits.smoothing * STIFFNESS) * stiffening
            change += stiffness * dot(self._rings.ripple(offset), normals) * normals
        change *= -self.sizes
        if progress < LAST_REMESH:
            self._resize(speed, normals, areas, progress)
        return change

    def _resize(self, speed: Tensor, normals: Tensor, areas: Tensor, progress: float) -> None:
        limits, mean_normal = self.limits, self._rings.mean(normals)
        curvature = ((1 - dot(mean_normal, mean_normal)).clamp_min(0) / (areas + 1e-18)).sqrt()
        curvature, nearby, sizes = self._rings.mean(
            torch.cat([curvature, speed, self.sizes], 1)
        ).split(1, 1)
        # The budget is shared out so that edges are shorter where the surface bends.
        relative = (curvature / (curvature.mean() + 1e-18)).clamp(0.2, 4) ** -0.3
        needed = (areas / relative.square()).sum() * limits.extent**2 / (math.sqrt(3) / 2)
        finest = relative * (needed / limits.vertices).sqrt().clamp_min(FINEST * limits.pixel)
        coarsest = finest.clamp_min(COARSEST * limits.extent)
        ceiling = coarsest * (finest / coarsest) ** _through(SHRINKING, progress)
        wanted = self.sizes.lerp(sizes, 0.2) * (1 + GROWTH * ((speed + nearby) / 2 - CRUISING))
        self.sizes = wanted.lerp(wanted.clamp(finest, ceiling), 0.5)

    def due(self, progress: float) -> bool:
        over = len(self.sizes) > self.limits.vertices
        return over or (self.moments.count % 2 == 0 and progress < LAST_REMESH)

    def remeshed(
        self, vertices: Tensor, carried: list[Tensor], progress: float
    ) -> tuple[Tensor, list[Tensor]]:
        """New vertices, for the new `faces`, and what they carry."""
        moments, most = self.moments, self.limits.vertices
        own = [vertices, self.sizes, self._rings.normals(vertices)[0], moments.mean, moments.square]
        table = torch.cat([*own, *carried], dim=1).cpu().numpy()
        table[:, : SIZE + 1] /= (unit := np.float32(self.limits.extent))
        manifold, table = self.manifold.remeshed(table, most)
        for _ in range(MOST_PASSES if progress > SHRINKING[0] else 0):
            if len(table) > most:
                table[:, SIZE] *= 1.07
                manifold, table = manifold.remeshed(table, 0)
        if len(table) > most and progress > SHRINKING[0]:
            raise FitError(f"this shape's holes or parts need more than {most} vertices")
        if moments.count % REORDERED_EVERY == 0:
            manifold, order = manifold.reordered(table[:, :3])
            table = table[order]
        table[:, : SIZE + 1] *= unit
        self._adopt(manifold, vertices.device)
        parts = (
            torch.from_numpy(table).to(vertices).split([p.shape[1] for p in (*own, *carried)], 1)
        )
        vertices, self.sizes, _, mean, square, *carried = (part.contiguous() for part in parts)
        self.moments = Moments(mean, square, moments.count)
        return vertices, carried


VANISHED_DIAGONAL = 0.03
"""A mesh whose bounding-box diagonal is below this share of `Limits.extent` cannot recover."""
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
    """`Limits.extent`, in object units."""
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
        rings = Rings(faces, self.extent)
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


def _through(span: tuple[float, float], progress: float) -> float:
    return min(1.0, max(0.0, (progress - span[0]) / (span[1] - span[0])))


def _typical(strengths: Tensor) -> Tensor:
    """Of the gradients that there are: with masks alone, most vertices have none."""
    some = strengths[:: len(strengths) // 2000 + 1]
    return torch.where(some > 0, some, torch.nan).nanquantile(0.7).nan_to_num(1.0)
