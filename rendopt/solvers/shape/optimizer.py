"""Adam for a scene in which some objects are remeshed, and so keep getting new leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...errors import FitError
from ...optim.adam import Adam, Moments
from ...optim.records import Parameter
from ...optim.schedule import Schedule
from ...scene.mesh import Material, Mesh
from ...scene.scene import Scene
from .manifold import Manifold, closed_surface
from .remesher import CollapseWatch, Limits, Reshaper


def remeshable(mesh: Mesh) -> Mesh:
    """A mesh welded, with its look in vertex colours or in one material."""
    manifold, kept = closed_surface(mesh.vertices.cpu().numpy(), mesh.faces.cpu().numpy())
    faces, rows = (torch.from_numpy(own).to(mesh.faces) for own in (manifold.faces, kept))
    plain = len(mesh.materials) == 1 and not mesh.textures and mesh.colors is None
    first = mesh.materials[0]
    material = Material(first.color, roughness=first.roughness, metalness=first.metalness)
    colors = None if plain else mesh.vertex_albedo()[rows]
    return Mesh(mesh.vertices[rows], faces, colors=colors, materials=(material,), smooth=True)


def shape_of(scene: Scene, name: str) -> tuple[Tensor, Tensor, Tensor | None]:
    mesh = scene.objects[name].mesh
    return mesh.vertices, mesh.faces, mesh.colors


def set_shape(scene: Scene, parameters: dict[str, Parameter], name: str, mesh: Mesh) -> None:
    """Give an object another mesh, and new leaves of its size, which are zero."""
    for key, leaf in scene.remesh(name, mesh).items():
        parameters[key] = replace(parameters[key], leaf=leaf)


def restore_shape(scene: Scene, parameters: dict[str, Parameter], name: str, shape: Any) -> None:
    """The same, for what `shape_of` gave."""
    vertices, faces, colors = shape
    if (mesh := scene.objects[name].mesh).faces is not faces:
        made = replace(mesh, vertices=vertices, faces=faces, colors=colors)
        set_shape(scene, parameters, name, made)


class RemeshingAdam(Adam):
    """Args:
    everything: All of the scene's parameters. Their leaves are replaced here too.
    stepped: The names of those that move.
    limits: For each object that is remeshed.
    """

    def __init__(
        self,
        scene: Scene,
        everything: dict[str, Parameter],
        stepped: Sequence[str],
        limits: Mapping[str, Limits],
        noisy: bool,
    ) -> None:
        super().__init__({name: everything[name] for name in stepped}, noisy)
        self._scene, self._everything = scene, everything
        self._reshapers = {name: self._reshaper(name, own) for name, own in limits.items()}
        self._watches = {name: CollapseWatch(limits[name].extent, self.values()) for name in limits}
        self._rollback: Any = None
        """After a collapse, the values that `restore` puts back in place of any others."""

    def _reshaper(self, name: str, limits: Limits) -> Reshaper:
        manifold = Manifold.of(self._scene.objects[name].mesh.faces.cpu().numpy())
        return Reshaper(manifold, self._scene.own_vertices(name).detach(), limits)

    @torch.no_grad()
    def step(self, schedule: Schedule) -> None:
        super().step(schedule)
        for name, reshaper in self._reshapers.items():
            vertices = self._scene.own_vertices(name)
            watch = self._watches[name]
            if watch.has_collapsed(vertices, reshaper.faces, schedule.left == 1, self.values):
                self._rollback = watch.last_sound
                raise FitError(
                    f"'{name}' has collapsed: no target holds it up where it is. `rendopt render` "
                    "shows whether it starts on the object, as `shape: hull` does"
                )
            if reshaper.due(schedule.progress):
                self._remesh(name, vertices, schedule.progress if schedule.left > 1 else 1.0)

    def _change(self, name: str, gradient: Tensor, schedule: Schedule) -> Tensor:
        owner, _, kind = name.rpartition(".")
        if kind != "vertex_translation" or owner not in self._reshapers:
            return super()._change(name, gradient, schedule)
        return self._reshapers[owner].change(
            self._scene.own_vertices(owner), gradient, schedule.progress
        )

    def _remesh(self, name: str, vertices: Tensor, progress: float) -> None:
        reshaper, scene, key = self._reshapers[name], self._scene, f"{name}.vertex_colors"
        colors, moments = scene.look(name)[1], self.moments.get(key)
        carried = [] if colors is None else [colors]
        carried += [] if moments is None else [moments.mean, moments.square]
        vertices, carried = reshaper.remeshed(vertices, carried, progress)
        self._set_shape(name, (vertices, reshaper.faces, None if colors is None else carried[0]))
        if key in scene.leaves:
            scene.leaves[key].copy_(carried[0])
        if moments is not None:
            self.moments[key] = Moments(carried[1], carried[2], moments.count)

    def _set_shape(self, name: str, shape: Any) -> None:
        restore_shape(self._scene, self._everything, name, shape)
        self.parameters = {key: self._everything[key] for key in self.parameters}

    def values(self) -> Any:
        leaves = {
            key: own.leaf.detach().clone()
            for key, own in self._everything.items()
            if key in self.parameters or key.endswith(".vertex_colors")
        }
        return {name: shape_of(self._scene, name) for name in self._reshapers}, leaves

    @torch.no_grad()
    def restore(self, values: Any) -> None:
        shapes, leaves = self._rollback or values
        for name, shape in shapes.items():
            self._set_shape(name, shape)
        for key, value in leaves.items():
            self._everything[key].leaf.copy_(value)

    def state(self) -> Any:
        motions = {name: (own.sizes, own.moments.saved()) for name, own in self._reshapers.items()}
        watches = {name: dict(vars(watch)) for name, watch in self._watches.items()}
        return super().state(), motions, watches

    def load(self, state: Any) -> None:
        super().load(state[0])
        if len(state) > 2:  # The checkpoints of release 0.1.0 have no watches.
            self._watches = {name: CollapseWatch(**saved) for name, saved in state[2].items()}
        for name, (sizes, moments) in state[1].items():
            reshaper = self._reshapers[name] = self._reshaper(name, self._reshapers[name].limits)
            reshaper.sizes, reshaper.moments = sizes, Moments(*moments)
