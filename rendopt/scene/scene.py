"""A scene: objects, cameras and lights as written, and the tensors bound to their parameters."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from .. import names
from ..displayable import Displayable
from ..errors import InputError
from ..geometry.smoothing import Smoother
from ..names import CAMERAS
from ..optim.leaves import leaf
from ..optim.preconditioners import (
    DEFAULT_SMOOTHING,
    SurfaceSmoothing,
    TextureSmoothing,
    smooth_steps,
)
from . import rotations, written
from .camera import Camera
from .instance import SceneObject
from .lights import Light
from .mesh import Material, Mesh, moved
from .model import Model
from .settings import RenderSettings


class Scene(Displayable):
    """Objects, cameras and lights whose parameters are read and bound by dotted name.

    ``scene["can.translation"]`` is the current value. Assigning binds any tensor, computed or not,
    and `leaf` makes and binds one to optimise. Each render reads the bound tensors afresh.

    Args:
        cache: Where renderers keep what they derive from faces, UVs and textures. Scenes that are
            built anew from the same tensors at every step can share one, and save that work.
    """

    written_intrinsics: Tensor
    written_poses: Tensor

    def __init__(
        self,
        objects: Mapping[str, SceneObject],
        cameras: Sequence[Camera],
        settings: RenderSettings | None = None,
        device: torch.device | str = "cpu",
        *,
        lights: Mapping[str, Light] | None = None,
        models: Mapping[str, Model] | None = None,
        cache: dict[str, Any] | None = None,
    ) -> None:
        if not objects or not cameras:
            raise InputError("a scene needs at least one object and one camera")
        self.device = torch.empty(0, device=device).device
        self.objects = moved(dict(objects), self.device)
        """As they were written: no binding changes them, nor `cameras` and `lights`."""
        self._set_cameras(cameras)
        self.lights = moved(dict(lights or {}), self.device)
        self.models = moved(dict(models or {}), self.device)
        types = {name: light.type for name, light in self.lights.items()}
        self.owners = names.owners(objects, types, self.models)
        self._driven = {model.drives: name for name, model in self.models.items()}
        self.settings = settings or RenderSettings()
        self.cache = {} if cache is None else cache
        self.leaves: dict[str, Tensor] = {}
        self.bound: dict[str, Tensor] = {}
        """For a rotation or pose with a leaf, the value from which that leaf measures."""
        self.bends: Mapping[str, Tensor] = {}
        """By object: what is added to its `normals`."""
        self.source: Any = None
        """The experiment that this scene was loaded from, if any."""
        with torch.no_grad():
            for model in self.models.values():
                self._prepare(model.drives, model(model.code))

    def __repr__(self) -> str:
        views = f"{len(self.cameras)} x {self.width}x{self.height}"
        return f"Scene(objects={list(self.objects)}, views={views}, leaves={list(self.leaves)})"

    @cached_property
    def bounds(self) -> Tensor:
        """float64 (2, 3): the box round the objects as written."""
        points = torch.cat([placed.points.detach() for placed in self.objects.values()])
        return torch.stack([points.amin(0), points.amax(0)]).double()

    @cached_property
    def size(self) -> float:
        """The diagonal of `bounds`."""
        return float(self.bounds.diff(dim=0).norm()) or 1.0

    def copy(self) -> Self:
        """A scene that shares these tensors, and whose bindings change on their own."""
        twin = copy.copy(self)
        twin.bound, twin.leaves = dict(self.bound), dict(self.leaves)
        return twin

    def seen_by(self, cameras: Sequence[Camera]) -> Self:
        """The same scene, with the same bindings, through other cameras."""
        twin = copy.copy(self)
        twin._set_cameras(cameras)
        return twin

    def shape_now(self) -> Self:
        """A copy whose geometry stays as it is now, whatever an optimiser does to the leaves."""
        twin = self.copy()
        for name, tensor in self.bound.items():
            if name.rpartition(".")[2] in (*names.SHAPING, "code"):
                twin.bound[name] = tensor.clone()
                # A rotation or a pose has a leaf apart from its bound value.
                if self.leaves.get(name, tensor) is not tensor:
                    twin.leaves[name] = self.leaves[name].clone()
        return twin

    # Reading

    def __getitem__(self, name: str) -> Tensor:
        owner, kind = names.split(name, self.owners)
        if owner == CAMERAS and kind == "pose":
            return self._camera_from_world()
        if kind in ("rotation", "translation", "pose"):
            rotation, translation = self._placement(owner)
            if kind == "pose":
                return rotations.affine(rotation, translation)
            return rotation if kind == "rotation" else translation
        return self._read(name) if self._is_set(name) else written.value_of(self, owner, kind)

    def vertices(self, name: str) -> Tensor:
        """An object's (V, 3) positions in the world."""
        rotation, translation = self._placement(name)
        linear = rotation * self[f"{name}.scale"]
        return torch.addmm(translation, self.own_vertices(name), linear.T)

    def own_vertices(self, name: str) -> Tensor:
        """An object's (V, 3) positions in its own frame, with its vertex translation."""
        deformed = self._deformed(name)
        return self.objects[name].mesh.vertices if deformed is None else deformed

    def normals(self, name: str) -> Tensor:
        """An object's normals in the world, indexed by its mesh's `shading_normals.faces`."""
        scale = self[f"{name}.scale"]
        local = self.objects[name].mesh.shading_normals.at(self._deformed(name))
        normals = local @ (self._placement(name)[0] * (scale.detach().mean() / scale)).T
        return normals + self.bends[name] if name in self.bends else normals

    def world_from_object(self, name: str) -> Tensor:
        """An object's 4x4 matrix, with its scale."""
        rotation, translation = self._placement(name)
        return rotations.affine(rotation * self[f"{name}.scale"], translation)

    def look(self, name: str) -> tuple[tuple[Material, ...], Tensor | None]:
        """An object's materials and vertex colours. What is bound applies to all its materials."""
        mesh = self.objects[name].mesh
        kinds = (*names.LOOKS, *names.FINISHES)
        changes: dict[str, Any] = {
            k: self[f"{name}.{k}"] for k in kinds if self._is_set(f"{name}.{k}")
        }
        colors = mesh.colors
        if changes.keys() & names.LOOKS:
            colors = changes.pop("vertex_colors", None)
            changes = {"texture": None, "mips": None} | changes
        return tuple(replace(m, **changes) if changes else m for m in mesh.materials), colors

    def lighting(self) -> list[Light]:
        """The lights, with their current values."""
        return [
            replace(light, **{kind: self[f"{name}.{kind}"] for kind in self.owners[name]})  # type: ignore[arg-type]
            for name, light in self.lights.items()
        ]

    def intrinsics(self) -> Tensor:
        """float64 (views, 3, 3): each camera's K."""
        intrinsics = self.written_intrinsics.clone()
        if "cameras.focal" in self.bound:
            zoom = self["cameras.focal"] / self.written_intrinsics[:, 0, 0]
            intrinsics[:, :2, :2] = self.written_intrinsics[:, :2, :2] * zoom[:, None, None]
        if "cameras.principal_point" in self.bound:
            intrinsics[:, :2, 2] = self["cameras.principal_point"]
        return intrinsics

    # Binding

    def __setitem__(self, name: str, value: Any) -> None:
        if model := next(
            (self._driven[n] for n in (name, *names.rivals(name)) if n in self._driven), None
        ):
            raise InputError(f"the model '{model}' sets {name}; use {model}.code")
        self._prepare(name, tensor := _tensor(name, value))
        kind = name.rpartition(".")[2]
        # A rotation or a translation overrides only its own part of a pose.
        for other in [name, *(() if kind in ("rotation", "translation") else names.rivals(name))]:
            self.unbind(other)
        self.bound[name] = tensor

    def unbind(self, name: str) -> None:
        """Return a parameter to its value as written."""
        self.bound.pop(name, None)
        self.leaves.pop(name, None)

    def leaf(self, name: str, init: Any = None, *, smoothing: float | None = None) -> Tensor:
        """Make a leaf tensor on the scene's device, and bind it.

        The leaf is the parameter's value, but for rotations and poses. There it is the change from
        `init` and starts at zero: a rotation vector in radians, followed for a pose by a shift in
        units of half the object's or the scene's diagonal. ``scene[name]`` gives the matrix.

        Args:
            init: The start. A scalar fills the leaf. By default, the current value.
            smoothing: How far each of Adam's steps spreads, for `vertex_translation` and `texture`.
                With 0, the steps are plain.
        """
        owner, kind = names.split(name, self.owners)
        if rival := next((other for other in names.rivals(name) if other in self.leaves), None):
            raise InputError(f"{name} and {rival} set the same thing: fit one of them")
        start = _tensor(name, self[name] if init is None else init).detach()
        if not start.isfinite().all():
            raise InputError(f"{name} cannot start at NaN or infinity")
        self[name] = start.clone()
        if kind in ("rotation", "pose"):
            batch = (len(self.cameras),) if owner == CAMERAS else ()
            made = leaf(
                0.0, torch.empty(*batch, 3 if kind == "rotation" else 6, device=self.device)
            )
        else:
            like = torch.empty(written.shape(self, owner, kind, start), device=self.device)
            made = self.bound[name] = leaf(start, like)
        amount = DEFAULT_SMOOTHING.get(kind, 0.0) if smoothing is None else smoothing
        if kind == "vertex_translation":
            mesh = self.objects[owner].mesh
            smooth_steps(
                made, SurfaceSmoothing(amount, smoother=Smoother(mesh.vertices, mesh.faces))
            )
        elif kind == "texture":
            ratio = made.shape[:2].numel() / (self.width * self.height)
            smooth_steps(made, TextureSmoothing(amount, texels_a_pixel=ratio))
        self.leaves[name] = made
        return made

    def remesh(self, name: str, mesh: Mesh) -> dict[str, Tensor]:
        """Give an object another mesh, and unbind its per-vertex values.

        Those that had a leaf get a new one, of zeros, and are returned. An optimiser that holds the
        old leaves can then no longer change the scene.
        """
        self.objects = self.objects | {name: replace(self.objects[name], mesh=mesh)}
        made = {}
        for key in (f"{name}.vertex_translation", f"{name}.vertex_colors"):
            old = self.leaves.get(key)
            self.unbind(key)
            if old is not None:
                new = torch.full_like(mesh.vertices, 0.0, requires_grad=old.requires_grad)
                made[key] = self.bound[key] = self.leaves[key] = new
        return made

    def to(self, *how: Any, **options: Any) -> Self:
        """Move the scene, as `torch.Tensor.to` would. Its leaves stay the same tensors, and leaves.

        A type applies to the leaves alone: images are always float32.
        """
        self.device = torch.empty(0, device=self.device).to(*how, **options).device
        for tensor in self.leaves.values():
            tensor.data, tensor.grad = tensor.data.to(*how, **options), None
        parts = self.objects, self.lights, self.models
        self.objects, self.lights, self.models = moved(parts, self.device)
        for model in self.models.values():
            if isinstance(model.function, torch.nn.Module):
                model.function.to(self.device)
        self.written_intrinsics = self.written_intrinsics.to(self.device)
        self.written_poses = self.written_poses.to(self.device)
        vars(self).pop("bounds", None)
        return self

    # Internals

    def _set_cameras(self, cameras: Sequence[Camera]) -> None:
        if len({camera.orthographic for camera in cameras}) > 1:
            raise InputError("all cameras must be perspective, or all orthographic")
        self.cameras = tuple(cameras)
        self.width, self.height = max(c.width for c in cameras), max(c.height for c in cameras)
        """Of the smallest image that holds every view."""
        self.written_intrinsics = torch.stack([c.K.double() for c in cameras]).to(self.device)
        poses = [rotations.affine(c.R.double(), c.t.double()) for c in cameras]
        self.written_poses = torch.stack(poses).to(self.device)

    def _is_set(self, name: str) -> bool:
        return name in self.bound or name in self._driven

    def _read(self, name: str) -> Tensor:
        """A bound tensor as the renderer needs it. Converting here keeps a user's leaf a leaf."""
        owner, _, kind = name.rpartition(".")
        tensor = self.bound.get(name)
        if tensor is None:
            tensor = self.models[self._driven[name]](self[f"{self._driven[name]}.code"])
        tensor = tensor.to(self.device, torch.float64 if owner == CAMERAS else torch.float32)
        shape = written.shape(self, owner, kind, tensor)
        return tensor if tensor.shape == shape else tensor.expand(shape)

    def _prepare(self, name: str, tensor: Tensor) -> None:
        """Check a value for a parameter, and give a mesh the UVs that a texture needs."""
        owner, kind = names.split(name, self.owners)
        written.check(self, owner, kind, tensor)
        if kind == "texture":
            placed = self.objects[owner]
            if (mesh := placed.mesh.unwrapped(written.NEW_TEXTURE_SIZE)) is not placed.mesh:
                self.objects = self.objects | {owner: replace(placed, mesh=mesh)}

    def _deformed(self, name: str) -> Tensor | None:
        """An object's own vertices, or None if they cannot differ from those it was made with."""
        vertices = self.objects[name].mesh.vertices
        if self._is_set(key := f"{name}.vertex_translation"):
            return vertices + self._read(key)
        return vertices if vertices.requires_grad else None

    def _placement(self, name: str) -> tuple[Tensor, Tensor]:
        """An object's rotation and translation."""
        placed = self.objects[name]
        rotation, translation = placed.rotation, placed.translation
        pose_key, rotation_key, translation_key = (
            f"{name}.{kind}" for kind in ("pose", "rotation", "translation")
        )
        if self._is_set(pose_key):
            pose = self._read(pose_key)
            rotation, translation = pose[:3, :3], pose[:3, 3]
        if self._is_set(rotation_key):
            rotation = rotations.as_matrix(self._read(rotation_key))
        if self._is_set(translation_key):
            translation = self._read(translation_key)
        change = self.leaves.get(pose_key, self.leaves.get(rotation_key))
        if change is None:
            return rotation, translation
        change = change.to(rotation)
        # Turning about the object's centre makes rotation and translation independent. It moves the
        # origin, so it is right only when the translation is being fitted too.
        free = pose_key in self.leaves or translation_key in self.leaves
        pivot = placed.mesh.bounds.mean(0) * self[f"{name}.scale"].detach() * free
        rotation, translation = rotations.turned(rotation, translation, change[:3], pivot)
        if pose_key in self.leaves:
            translation = translation + change[3:] * (placed.size / 2)
        return rotation, translation

    def _camera_from_world(self) -> Tensor:
        poses = self._read("cameras.pose") if "cameras.pose" in self.bound else self.written_poses
        if (change := self.leaves.get("cameras.pose")) is None:
            return poses
        change = change.double()
        rotation, translation = rotations.turned(
            poses[:, :3, :3], poses[:, :3, 3], change[:, :3], self.bounds.mean(0)
        )
        return rotations.affine(rotation, translation + change[:, 3:] * (self.size / 2))


def _tensor(name: str, value: Any) -> Tensor:
    try:
        return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a number or a regular array of numbers") from error
