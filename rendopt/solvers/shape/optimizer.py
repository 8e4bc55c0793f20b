"""Adam for a scene in which some objects are remeshed, and so keep getting new leaves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...optim.adam import Adam, Iterate, Moments, RolledBack
from ...optim.parameter import Parameter
from ...optim.schedule import Schedule
from ...scene.material import BASE_COLOR
from ...scene.mesh import Mesh
from ...scene.parameters import VERTEX_COLORS, VERTEX_TRANSLATION
from ...scene.scene import Scene
from .manifold import Manifold, closed_surface
from .remesh_options import DEFAULT_OPTIONS, RemeshOptions
from .remesher import CollapseWatch, Remesher, RemeshLimits

MESH_FIELDS = ("vertices", "faces", "colors")
"""All of a mesh that remeshing changes."""


def remeshable(mesh: Mesh) -> Mesh:
    """A mesh welded into a closed manifold, with one material. Textures become vertex colours."""
    manifold, kept = closed_surface(mesh.vertices.cpu().numpy(), mesh.faces.cpu().numpy())
    faces, rows = (torch.from_numpy(array).to(mesh.faces) for array in (manifold.faces, kept))
    plain = len(mesh.materials) == 1 and not mesh.textures and mesh.colors is None
    colors = None if plain else mesh.vertex_albedo()[rows]
    material = replace(mesh.materials[0].filled(BASE_COLOR, None), clamp=False)
    return Mesh(mesh.vertices[rows], faces, colors=colors, materials=(material,), smooth=True)


def replace_mesh(scene: Scene, parameters: dict[str, Parameter], name: str, mesh: Mesh) -> None:
    """Give an object a mesh with other vertices, and unbind its per-vertex values.

    Those that had a leaf get a new one, of zeros, in the scene and in `parameters`. An optimiser
    that holds the old leaves can then no longer change the scene.
    """
    scene.set_mesh(name, mesh)
    for key in (VERTEX_TRANSLATION.of(name), VERTEX_COLORS.of(name)):
        old = scene.leaves.get(key)
        scene.unbind(key)
        if old is not None:
            new = torch.full_like(mesh.vertices, 0.0, requires_grad=old.requires_grad)
            scene.bound[key] = scene.leaves[key] = new
            parameters[key] = replace(parameters[key], leaf=new, preconditioner=None)


def saved_meshes(scene: Scene, names: Iterable[str]) -> Iterate:
    """The meshes of remeshed objects, as ``NAME/vertices``, ``NAME/faces`` and ``NAME/colors``."""
    meshes = {name: scene.objects[name].mesh for name in names}
    return {f"{name}/{key}": getattr(meshes[name], key) for name in meshes for key in MESH_FIELDS}


def restore_meshes(scene: Scene, parameters: dict[str, Parameter], saved: Iterate) -> None:
    """Put back the `saved_meshes` in an iterate. One that changes gets leaves of zeros."""
    for name, instance in scene.objects.items():
        if saved.get(f"{name}/faces", instance.mesh.faces) is not instance.mesh.faces:
            arrays: dict[str, Any] = {key: saved[f"{name}/{key}"] for key in MESH_FIELDS}
            replace_mesh(scene, parameters, name, replace(instance.mesh, **arrays))


class RemeshingAdam(Adam):
    """Hands the vertices of some objects to a remesher, and steps all else as Adam does.

    Args:
        all_parameters: Those of every stage. Remeshing replaces leaves in this table too.
        stepped: The names of those that this stage moves.
        limits: For each object that is remeshed.
    """

    def __init__(
        self,
        scene: Scene,
        all_parameters: dict[str, Parameter],
        stepped: Sequence[str],
        limits: Mapping[str, RemeshLimits],
        noisy: bool,
        options: RemeshOptions = DEFAULT_OPTIONS,
    ) -> None:
        super().__init__({name: all_parameters[name] for name in stepped}, noisy)
        self._scene = scene
        self._all_parameters = all_parameters
        self._remeshers = {name: self._remesher(name, limits[name], options) for name in limits}
        self._watches = {
            name: CollapseWatch(limits[name].extent, self.iterate()) for name in limits
        }

    def _remesher(self, name: str, limits: RemeshLimits, options: RemeshOptions) -> Remesher:
        manifold = Manifold.from_faces(self._scene.objects[name].mesh.faces.cpu().numpy())
        return Remesher(manifold, self._scene.local_vertices(name).detach(), limits, options)

    @torch.no_grad()
    def step(self, schedule: Schedule, widening: float | None) -> None:
        super().step(schedule, widening)
        is_last = schedule.steps_left == 1
        for name, remesher in self._remeshers.items():
            vertices = self._scene.local_vertices(name)
            if self._watches[name].has_collapsed(vertices, remesher.faces, is_last, self.iterate):
                self.restore(self._watches[name].last_sound)
                raise RolledBack(
                    f"'{name}' has collapsed: no target holds it up where it is. `rendopt render` "
                    "shows whether it starts on the object, as `shape: hull` does"
                )
            if remesher.is_due(schedule.progress):
                self._remesh(name, vertices, 1.0 if is_last else schedule.progress)

    def _update(
        self, name: str, grad: Tensor, schedule: Schedule, widening: float | None
    ) -> Tensor:
        owner, spec = self._scene.table[name]
        if spec is not VERTEX_TRANSLATION or owner not in self._remeshers:
            return super()._update(name, grad, schedule, widening)
        vertices = self._scene.local_vertices(owner)
        return self._remeshers[owner].step(vertices, grad, schedule.progress)

    def _remesh(self, name: str, vertices: Tensor, progress: float) -> None:
        """Edit an object's mesh, and carry its vertex colours and their moments along."""
        scene, key = self._scene, VERTEX_COLORS.of(name)
        colors, moments = scene.appearance(name)[1], self.moments.get(key)
        carried = [] if colors is None else [colors]
        carried += [] if moments is None else [moments.mean, moments.square]
        vertices, carried = self._remeshers[name].remeshed(vertices, carried, progress)
        faces, colors = self._remeshers[name].faces, next(iter(carried), None)
        mesh = replace(scene.objects[name].mesh, vertices=vertices, faces=faces, colors=colors)
        replace_mesh(scene, self._all_parameters, name, mesh)
        self.parameters = {key: self._all_parameters[key] for key in self.parameters}
        if key in scene.leaves:
            scene.leaves[key].copy_(carried[0])
        if moments is not None:
            self.moments[key] = Moments(carried[1], carried[2], moments.count)

    def iterate(self) -> Iterate:
        """With the meshes, and with their vertex colours even if this stage does not fit them."""
        colors = self._all_parameters.keys() & map(VERTEX_COLORS.of, self._remeshers)
        leaves = {name: self._scene.leaves[name].detach().clone() for name in colors}
        return super().iterate() | leaves | saved_meshes(self._scene, self._remeshers)

    @torch.no_grad()
    def restore(self, iterate: Iterate) -> None:
        restore_meshes(self._scene, self._all_parameters, iterate)
        self.parameters = {key: self._all_parameters[key] for key in self.parameters}
        for name in iterate.keys() & self._all_parameters.keys():
            self._all_parameters[name].leaf.copy_(iterate[name])

    def state(self) -> dict[str, dict[str, Any]]:
        state = super().state()
        for name, remesher in self._remeshers.items():
            state[VERTEX_TRANSLATION.of(name)] = remesher.moments.state() | {
                "target_edge_lengths": remesher.target_lengths,
                "largest_diagonal": self._watches[name].largest_diagonal,
                "last_sound": self._watches[name].last_sound,
            }
        return state

    def load(self, state: dict[str, dict[str, Any]]) -> None:
        super().load(state)
        for name, old in self._remeshers.items():
            saved = state[VERTEX_TRANSLATION.of(name)]
            remesher = self._remeshers[name] = self._remesher(name, old.limits, old.options)
            remesher.moments = self.moments.pop(VERTEX_TRANSLATION.of(name))
            remesher.target_lengths = saved["target_edge_lengths"]
            self._watches[name].largest_diagonal = saved["largest_diagonal"]
            self._watches[name].last_sound = saved["last_sound"]
