"""The end of a long fit to normal maps, which places the surface by parallax.

A normal map is smoother than its surface, most of all in creases, so a mesh whose own normals match
it is rounded off. Here each vertex's shading normal may bend away from the mesh's at a small cost,
and the vertex goes to where the views agree on what they see.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...geometry.rings import Rings, dot, tangential
from ...names import LOSS_TARGETS
from ...objectives.objective import Goal, stages_of
from ...optim.adam import Adam, Moments
from ...optim.leaves import leaf
from ...optim.records import Parameter, Stage
from ...optim.schedule import Schedule
from ...scene.scene import Scene
from .remesher import MOST_STIFFNESS, Limits

UNPOLISHED_STEPS, SHARE = 200, 0.75
"""Polishing takes this share of a fit's steps beyond so many."""
FEWEST_VERTICES = 2**14
"""A lower budget asks for a mesh that looks right, which polishing would trade away."""

BETAS, WARM_STEPS = (0.8, 0.95), 12
STEP, STIFFNESS = 0.035, 0.035
"""A vertex's longest step along its normal, in pixels; and the share of a ripple that a step takes
out."""
SLIDE, SLACK, EVENING = 3.0, 0.22, 0.4
"""Along the surface, where it finds the corners, it steps so many times as far. Of its offset from
its neighbours' middle, beyond this share of an edge, a step takes back so much."""
UPRIGHT = 0.5
"""No step turns a face further from its start than to this cosine, against flips."""
BEND, SPRING = 0.02, 0.035
"""A normal's longest step, in radians; and the share of its bend that a step takes back."""
JUMP, LEAST_TRUST = 0.33, 0.02
"""A pixel counts for less where normals differ by more than this around it. An outline's gradient
is only as fine as a sample, and would dent the surface."""


def polishing_steps(steps: int) -> int:
    return int(max(0, steps - UNPOLISHED_STEPS) * SHARE)


def can_polish(scene: Scene, goal: Goal, limits: Mapping[str, Limits]) -> bool:
    """Whether fine meshes are fitted to normals, and to nothing else but masks."""
    shown = {"normal", "color"} if scene.settings.shading == "normals" else {"normal"}
    fine = bool(limits) and all(own.vertices >= FEWEST_VERTICES for own in limits.values())
    return fine and scene.settings.renderer == "raster" and set() < _kinds(goal) <= shown


def _kinds(goal: Goal) -> set[str]:
    return {LOSS_TARGETS.get(name, "") for name in goal.weights} - {"mask"}


def _trust(image: Tensor, kind: str) -> Tensor:
    """(H, W), for one view."""
    planes = image.permute(2, 0, 1) * (2 if kind == "color" else 1)
    planes = torch.cat([planes, 2.0 * planes.any(0, keepdim=True)])
    jumps = (max_pool2d(planes, 3, 1, 1) + max_pool2d(-planes, 3, 1, 1)).amax(0)
    return (JUMP / jumps).square().clamp(LEAST_TRUST, 1)


class _Surface(NamedTuple):
    limits: Limits
    rings: Rings
    facing: Tensor
    """(F, 3): the faces' unit normals at the start."""


class Polisher(Adam):
    """Args:
    limits: For each object that is polished.
    """

    def __init__(self, scene: Scene, limits: Mapping[str, Limits]) -> None:
        self._scene, self._bent = scene, scene.copy()
        self._bent.bends = {name: leaf(0.0, scene.own_vertices(name)) for name in limits}
        self._surfaces, parameters = {}, {}
        for name, own in limits.items():
            rings = Rings(scene.objects[name].mesh.faces, own.extent)
            facing = rings.face_normals(scene.own_vertices(name).detach())
            self._surfaces[name], key = _Surface(own, rings, facing), f"{name}.vertex_translation"
            parameters[key] = Parameter(scene.leaves[key], STEP * own.lr * own.pixel)
            parameters[f"{name}.bend"] = Parameter(self._bent.bends[name], BEND)
        super().__init__(parameters)

    def stages(self, goal: Goal) -> list[Stage]:
        """The last is the goal itself, with no bends, by which the result is judged."""
        image = goal.targets.images[kind := min(_kinds(goal))]
        images = {kind: image, "trust": torch.stack([_trust(view, kind) for view in image])}
        own = replace(goal, targets=replace(goal.targets, images=images), weights={f"{kind}_l1": 1})
        first = replace(stages_of(self._bent, own, False)[0], until=1.0)
        return [replace(s, noisy=True) for s in (first, stages_of(self._scene, goal, False)[-1])]

    def _change(self, name: str, gradient: Tensor, schedule: Schedule) -> Tensor:
        (owner, _, kind), own = name.rpartition("."), self.parameters[name]
        taken = schedule.steps - schedule.left
        pace = -min(1.0, (taken + 1) / WARM_STEPS, 2 * (1 - schedule.progress) + 0.05)
        if kind == "bend":
            return pace * (own.lr * self._velocity(name, gradient) + SPRING * own.leaf)
        surface, vertices = self._surfaces[owner], self._scene.own_vertices(owner)
        change = pace * self._uphill(owner, vertices, gradient, own.lr)
        upright = dot(surface.rings.face_normals(vertices + change), surface.facing) > UPRIGHT
        return change * surface.rings.wherever_all(upright)

    def _uphill(self, name: str, vertices: Tensor, gradient: Tensor, step: float) -> Tensor:
        limits, rings, _ = self._surfaces[name]
        normals, areas = rings.normals(vertices)
        offset = vertices - rings.mean(vertices)
        stiffness = min(MOST_STIFFNESS, STIFFNESS * limits.smoothing)
        rise = step * self._velocity(f"{name}.rise", dot(gradient, normals))
        rise += stiffness * dot(rings.ripple(offset), normals)
        slide = SLIDE * step * self._velocity(f"{name}.slide", tangential(gradient, normals))
        sideways = tangential(offset, normals)
        slack = SLACK * limits.extent * areas.sqrt()
        excess: Tensor = 1 - slack / sideways.norm(dim=1, keepdim=True)
        return rise * normals + slide + EVENING * excess.nan_to_num().clamp_min(0) * sideways

    def _velocity(self, name: str, gradient: Tensor) -> Tensor:
        root = gradient.norm(dim=1, keepdim=True)
        if name not in self.moments:
            self.moments[name] = Moments(torch.zeros_like(gradient), torch.zeros_like(root))
        return self.moments[name].velocity(gradient, root, BETAS)
