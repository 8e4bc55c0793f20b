"""Polishing: a stage after remeshing that places a surface by parallax, on fixed faces.

A normal map is smoother than its surface, most of all in creases, so a mesh whose own normals match
it is rounded off. Here each vertex gets a `normal_offset`, which a spring draws back to zero. That
frees its position from the normals, and it goes to where the views agree on what they see.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...geometry.rings import OneRings, dot, tangential
from ...objectives.objective import Objective, ViewSampler, pyramid
from ...optim.adam import Adam, Moments
from ...optim.parameter import Parameter
from ...optim.schedule import Schedule
from ...scene.parameters import NORMAL_OFFSET, VERTEX_TRANSLATION
from ...scene.scene import Scene
from ..descent import DescentSolver
from .remesher import MAX_STIFFNESS, RemeshLimits


@dataclass(frozen=True)
class PolishOptions:
    """The constants of polishing. They were chosen on Stanford's bunny and armadillo scans."""

    betas: tuple[float, float] = (0.8, 0.95)
    """Adam's memory is longer than in remeshing, as the gradient is by now mostly noise."""
    warmup_steps: int = 12
    """Steps grow to their full size over so many, while the moments fill."""
    last_pace: float = 0.05
    """Over the second half they shrink to this share, so that the jitter dies down."""
    normal_step: float = 0.035
    """A vertex's longest step along its normal, in pixels. It starts about a pixel from home."""
    tangential_gain: float = 3.0
    """Along the surface it steps so many times as far, since corners lie up to an edge away."""
    stiffness: float = 0.035
    """The share of a ripple that a step takes out. No image would, as smooth normals hide it."""
    slack: float = 0.22
    """How far a vertex may lie from its neighbours' centroid, as a share of an edge, unhindered."""
    relaxation: float = 0.4
    """The share of any further distance that a step takes back, which keeps triangles in shape."""
    min_face_cosine: float = 0.5
    """No step turns a face further from its start than to this cosine, so that none flips."""
    offset_step: float = 0.02
    """A normal offset's longest step, in radians."""
    offset_spring: float = 0.035
    """The share of a normal offset that a step takes back, so that offsets cannot explain all."""
    normal_jump: float = 0.33
    """A pixel counts for less where normals differ by more than this around it. An outline's
    gradient is only as fine as a sample, and would dent a surface that is already closer."""
    min_pixel_weight: float = 0.02
    """The least that such a pixel counts for, so that outlines still hold the surface in place."""


DEFAULTS = PolishOptions()


def polishing_solver(
    scene: Scene,
    objective: Objective,
    limits: Mapping[str, RemeshLimits],
    steps: int,
    options: PolishOptions = DEFAULTS,
) -> DescentSolver:
    """Polish the objects that have `limits`. The start and result are judged without offsets."""
    offset_scene = scene.copy()
    sampler = ViewSampler(len(scene.cameras), objective.batch)
    optimizer = PolishingAdam(offset_scene, limits, options)
    images = objective.targets.images
    # Under `shading: normals` a colour is (n + 1) / 2, so its jumps are half as large.
    views = (2 * view for view in images["color"]) if "normal" not in images else images["normal"]
    weights = torch.stack([_pixel_weights(view, options) for view in views])
    weighted = replace(objective, targets=replace(objective.targets, pixel_weights=weights))
    stepped = replace(pyramid(offset_scene, weighted, sampler, False)[0], until=1.0, noisy=True)
    judged = replace(pyramid(scene, objective, sampler, False)[-1], noisy=True)
    return DescentSolver([stepped, judged], sampler, optimizer, Schedule(steps, early_stop=False))


def _pixel_weights(normals: Tensor, options: PolishOptions) -> Tensor:
    """(H, W) weights that are low at the outlines in one view's (H, W, 3) premultiplied normals."""
    planes = normals.permute(2, 0, 1)
    # Coverage is a further channel, with the largest jump that a normal could make.
    planes = torch.cat([planes, 2.0 * planes.any(0, keepdim=True)])
    jumps = (max_pool2d(planes, 3, 1, 1) + max_pool2d(-planes, 3, 1, 1)).amax(0)
    return (options.normal_jump / jumps).square().clamp(options.min_pixel_weight, 1)


class _Surface(NamedTuple):
    limits: RemeshLimits
    rings: OneRings
    start_normals: Tensor
    """(F, 3): the faces' unit normals at the start, in object space."""


class PolishingAdam(Adam):
    """Steps vertices and normal offsets. It gives `scene` a leaf for each object's offsets."""

    def __init__(
        self, scene: Scene, limits: Mapping[str, RemeshLimits], options: PolishOptions
    ) -> None:
        self._scene, self._polish = scene, options
        self._surfaces = {}
        parameters = {}
        for name, limit in limits.items():
            rings = OneRings(scene.objects[name].mesh.faces, limit.extent)
            start_normals = rings.face_normals(scene.local_vertices(name).detach())
            self._surfaces[name] = _Surface(limit, rings, start_normals)
            positions, offsets = VERTEX_TRANSLATION.of(name), NORMAL_OFFSET.of(name)
            lr = options.normal_step * limit.lr * limit.pixel_width
            parameters[positions] = Parameter(scene.leaves[positions], lr)
            parameters[offsets] = Parameter(scene.leaf(offsets), options.offset_step)
        super().__init__(parameters, noisy=True)

    def _update(
        self, name: str, grad: Tensor, schedule: Schedule, widening: float | None
    ) -> Tensor:
        options, parameter = self._polish, self.parameters[name]
        owner, spec = self._scene.table[name]
        warmup = (schedule.steps - schedule.steps_left + 1) / options.warmup_steps
        pace = min(1.0, warmup, 2 * (1 - schedule.progress) + options.last_pace)
        if spec is NORMAL_OFFSET:
            spring = options.offset_spring * parameter.leaf
            return -pace * (parameter.lr * self._velocity(name, grad) + spring)
        limits, rings, start_normals = self._surfaces[owner]
        vertices = self._scene.local_vertices(owner)
        update = -pace * self._uphill(name, vertices, grad, limits, rings)
        cosines = dot(rings.face_normals(vertices + update), start_normals)
        return update * rings.all_faces(cosines > options.min_face_cosine)

    def _uphill(
        self, name: str, vertices: Tensor, grad: Tensor, limits: RemeshLimits, rings: OneRings
    ) -> Tensor:
        """(V, 3): the opposite of a full step. Its two components have moments of their own."""
        options, lr = self._polish, self.parameters[name].lr
        normals, areas = rings.normals(vertices)
        laplacian = vertices - rings.mean(vertices)
        stiffness = min(MAX_STIFFNESS, options.stiffness * limits.smoothing)
        outward = lr * self._velocity(f"{name}/normal", dot(grad, normals))
        outward += stiffness * dot(rings.ripple(laplacian), normals)
        velocity = self._velocity(f"{name}/tangential", tangential(grad, normals))
        off_centre = tangential(laplacian, normals)
        slack = options.slack * limits.extent * areas.sqrt()
        excess: Tensor = 1 - slack / off_centre.norm(dim=1, keepdim=True)
        relaxation = options.relaxation * excess.nan_to_num().clamp_min(0) * off_centre
        return outward * normals + options.tangential_gain * lr * velocity + relaxation

    def _velocity(self, name: str, grad: Tensor) -> Tensor:
        """Adam's step with one second moment for each vertex, so that it favours no axis."""
        magnitude = grad.norm(dim=1, keepdim=True)
        if name not in self.moments:
            self.moments[name] = Moments(torch.zeros_like(grad), torch.zeros_like(magnitude))
        return self.moments[name].velocity(grad, magnitude, self._polish.betas)
