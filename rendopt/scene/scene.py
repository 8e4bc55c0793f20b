"""A scene: objects, cameras and lights as written, and the tensors bound to their parameters."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from .. import names
from ..errors import InputError
from ..geometry.smoothing import Smoother
from ..names import CAMERAS
from . import rotations, written
from .camera import Camera
from .light import Light
from .mesh import Material, moved
from .placed import SceneObject
from .settings import RenderSettings
from .smooth_steps import DEFAULT_REACH, smooth_steps


class Scene:
    """Objects, cameras and lights whose parameters are read and bound by dotted name.

    ``scene["can.translation"]`` is the current value. Assigning binds any tensor, computed or not,
    and `leaf` makes and binds one to optimise. Each render reads the bound tensors afresh.

    Args:
        cache: Where renderers keep what they derive from faces, UVs and textures. Scenes that are
            built anew from the same tensors at every step can share one, and save that work.
    """

    def __init__(
        self,
        objects: Mapping[str, SceneObject],
        cameras: Sequence[Camera],
        settings: RenderSettings | None = None,
        device: torch.device | str = "cpu",
        *,
        lights: Mapping[str, Light] | None = None,
        cache: dict[str, Any] | None = None,
    ) -> None:
        if not objects or not cameras:
            raise InputError("a scene needs at least one object and one camera")
        if len(sizes := {f"{c.width}x{c.height}" for c in cameras}) > 1:
            raise InputError(f"all views must have one size, not {' and '.join(sorted(sizes))}")
        if len({camera.orthographic for camera in cameras}) > 1:
            raise InputError("all cameras must be perspective, or all orthographic")
        self.device = torch.empty(0, device=device).device
        self.objects = {name: moved(placed, self.device) for name, placed in objects.items()}
        """As they were written: no binding changes them, nor `cameras` and `lights`."""
        self.cameras = tuple(cameras)
        self.lights = {name: moved(light, self.device) for name, light in (lights or {}).items()}
        self.owners = names.owners(objects, {name: lit.type for name, lit in self.lights.items()})
        self.width, self.height = cameras[0].width, cameras[0].height
        self.settings = settings or RenderSettings()
        self.cache = {} if cache is None else cache
        self.leaves: dict[str, Tensor] = {}
        self.bound: dict[str, Tensor] = {}
        """For a rotation or pose with a leaf, the value from which that leaf measures."""
        self.source: Any = None
        """The experiment that this scene was loaded from, if any."""
        self.written_intrinsics = torch.stack([c.K.double() for c in cameras]).to(self.device)
        poses = [rotations.affine(c.R.double(), c.t.double()) for c in cameras]
        self.written_poses = torch.stack(poses).to(self.device)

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

    def shape_now(self) -> Self:
        """A copy whose geometry stays as it is now, whatever an optimiser does to the leaves."""
        twin = self.copy()
        for tensors in (twin.bound, twin.leaves):
            shaping = [name for name in tensors if name.rpartition(".")[2] in names.SHAPING]
            tensors.update({name: tensors[name].clone() for name in shaping})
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
        return self._read(name) if name in self.bound else written.value_of(self, owner, kind)

    def vertices(self, name: str) -> Tensor:
        """An object's (V, 3) positions in the world."""
        rotation, translation = self._placement(name)
        deformed = self._deformed(name)
        local = self.objects[name].mesh.vertices if deformed is None else deformed
        return torch.addmm(translation, local, (rotation * self[f"{name}.scale"]).T)

    def normals(self, name: str) -> Tensor:
        """An object's normals in the world, indexed by its mesh's `shading_normals.faces`."""
        scale = self[f"{name}.scale"]
        local = self.objects[name].mesh.shading_normals.at(self._deformed(name))
        return local @ (self._placement(name)[0] * (scale.detach().mean() / scale)).T

    def world_from_object(self, name: str) -> Tensor:
        """An object's 4x4 matrix, with its scale."""
        rotation, translation = self._placement(name)
        return rotations.affine(rotation * self[f"{name}.scale"], translation)

    def look(self, name: str) -> tuple[tuple[Material, ...], Tensor | None]:
        """An object's materials and vertex colours. What is bound applies to all its materials."""
        mesh = self.objects[name].mesh
        kinds = (*names.LOOKS, *names.FINISHES)
        changes: dict[str, Any] = {
            k: self[f"{name}.{k}"] for k in kinds if f"{name}.{k}" in self.bound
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
        owner, kind = names.split(name, self.owners)
        tensor = _tensor(name, value)
        shape, actual = written.shape(self, owner, kind, tensor), tuple(tensor.shape)
        exact = kind in ("rotation", "pose")
        if not _broadcasts(actual, shape) or (exact and actual[-2:] != shape[-2:]):
            raise InputError(f"{name} must have shape {shape}, not {actual}")
        if exact and tensor.ndim > 1:
            rotations.check(tensor[..., :3, :3], f"the 3x3 part of {name}")
        if kind in ("scale", "focal") and not (tensor > 0).all():
            raise InputError(f"{name} must be above 0")
        if kind == "texture" and self.objects[owner].mesh.uvs is None:
            raise InputError(f"{name}: the mesh has no UV coordinates, so it cannot take a texture")
        # A rotation or a translation overrides only its own part of a pose.
        for other in [name, *(() if kind in ("rotation", "translation") else names.rivals(name))]:
            self.unbind(other)
        self.bound[name] = tensor

    def unbind(self, name: str) -> None:
        """Return a parameter to its value as written."""
        self.bound.pop(name, None)
        self.leaves.pop(name, None)

    def leaf(self, name: str, init: Any = None, *, smoothing: float = DEFAULT_REACH) -> Tensor:
        """Make a leaf tensor on the scene's device, and bind it.

        The leaf is the parameter's value, but for rotations and poses. There it is the change from
        `init` and starts at zero: a rotation vector in radians, followed for a pose by a shift in
        units of half the object's or the scene's diagonal. ``scene[name]`` gives the matrix.

        Args:
            init: The start. A scalar fills the leaf. By default, the current value.
            smoothing: For `vertex_translation`, how far each of Adam's steps spreads over the
                surface, as a fraction of the mesh's diagonal. With 0, vertices move on their own.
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
            template = torch.empty(*batch, 3 if kind == "rotation" else 6, device=self.device)
            leaf = torch.full_like(template, 0.0, requires_grad=True)
        else:
            template = torch.empty(written.shape(self, owner, kind, start), device=self.device)
            leaf = torch.full_like(template, float(start.flatten()[0]), requires_grad=True)
            leaf.detach().copy_(start)
            self.bound[name] = leaf
        if kind == "vertex_translation":
            mesh = self.objects[owner].mesh
            smooth_steps(leaf, Smoother(mesh.vertices, mesh.faces), smoothing)
        self.leaves[name] = leaf
        return leaf

    # Internals

    def _read(self, name: str) -> Tensor:
        """A bound tensor as the renderer needs it. Converting here keeps a user's leaf a leaf."""
        owner, _, kind = name.rpartition(".")
        tensor = self.bound[name].to(
            self.device, torch.float64 if owner == CAMERAS else torch.float32
        )
        shape = written.shape(self, owner, kind, tensor)
        return tensor if tensor.shape == shape else tensor.expand(shape)

    def _deformed(self, name: str) -> Tensor | None:
        if (key := f"{name}.vertex_translation") not in self.bound:
            return None
        return self.objects[name].mesh.vertices + self._read(key)

    def _placement(self, name: str) -> tuple[Tensor, Tensor]:
        """An object's rotation and translation."""
        placed = self.objects[name]
        rotation, translation = placed.rotation, placed.translation
        pose_key, rotation_key, translation_key = (
            f"{name}.{kind}" for kind in ("pose", "rotation", "translation")
        )
        if pose_key in self.bound:
            pose = self._read(pose_key)
            rotation, translation = pose[:3, :3], pose[:3, 3]
        if rotation_key in self.bound:
            rotation = rotations.as_matrix(self._read(rotation_key))
        if translation_key in self.bound:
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


def _broadcasts(actual: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(actual), reversed(shape), strict=False)
    return len(actual) <= len(shape) and all(a in (1, s) for a, s in pairs)
