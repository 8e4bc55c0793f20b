"""A scene: objects and cameras as they were written, and the tensors bound to their parameters."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import Tensor

from .. import names
from ..errors import InputError
from ..geometry.smoothing import Smoother
from ..names import CAMERAS
from . import rotations
from .camera import Camera
from .mesh import Material, Mesh, moved
from .smooth_steps import DEFAULT_REACH, smooth_steps

NEW_TEXTURE_SIZE = 512


@dataclass(frozen=True)
class RenderSettings:
    renderer: str = "raster"
    shading: Literal["albedo", "normals"] = "albedo"
    samples: int = 4


@dataclass(frozen=True, eq=False)
class SceneObject:
    """A mesh, placed at ``rotation · scale · v + translation``."""

    mesh: Mesh
    translation: Tensor = field(default_factory=lambda: torch.zeros(3))
    rotation: Tensor = field(default_factory=lambda: torch.eye(3))
    scale: Tensor = field(default_factory=lambda: torch.ones(()))

    @cached_property
    def points(self) -> Tensor:
        """The vertices that faces use, in the world."""
        used = self.mesh.vertices.detach()[self.mesh.faces.unique()]
        return (used * self.scale) @ self.rotation.T + self.translation

    @cached_property
    def size(self) -> float:
        """The diagonal of the mesh's box, in world units."""
        low, high = self.mesh.bounds
        return float(((high - low) * self.scale).double().norm()) or 1.0


class Scene:
    """Objects and cameras whose parameters are read and bound by dotted name.

    ``scene["can.translation"]`` is the current value. Assigning binds any tensor, computed or not,
    and `leaf` makes and binds one to optimise. Each render reads the bound tensors afresh.
    """

    def __init__(
        self,
        objects: Mapping[str, SceneObject],
        cameras: Sequence[Camera],
        settings: RenderSettings = RenderSettings(),
        device: torch.device | str = "cpu",
    ) -> None:
        if not objects or not cameras:
            raise InputError("a scene needs at least one object and one camera")
        if len(sizes := {f"{c.width}x{c.height}" for c in cameras}) > 1:
            raise InputError(f"all views must have one size, not {' and '.join(sorted(sizes))}")
        self.device = torch.empty(0, device=device).device
        self.objects = {
            name: moved(
                SceneObject(o.mesh.to(self.device), o.translation, o.rotation, o.scale), self.device
            )
            for name, o in objects.items()
        }
        """As they were written: no binding changes them."""
        self.cameras = tuple(cameras)
        self.width, self.height = cameras[0].width, cameras[0].height
        self.settings = settings
        self.leaves: dict[str, Tensor] = {}
        self.source: Any = None
        """The experiment that this scene was loaded from, if any."""
        self.cache: dict[str, Any] = {}
        """Where renderers keep what they derive from the scene, so that it is freed with it."""
        self.bound: dict[str, Tensor] = {}
        """For a rotation or pose with a leaf, the value from which that leaf measures."""
        self._intrinsics = torch.stack([c.K.double() for c in cameras]).to(self.device)
        poses = [rotations.affine(c.R.double(), c.t.double()) for c in cameras]
        self._camera_poses = torch.stack(poses).to(self.device)
        points = torch.cat([o.points for o in self.objects.values()]).double()
        self.centre = (points.amin(0) + points.amax(0)) / 2
        self.size = float((points.amax(0) - points.amin(0)).norm()) or 1.0
        """The diagonal of the box round the objects as written."""

    def __repr__(self) -> str:
        views = f"{len(self.cameras)} x {self.width}x{self.height}"
        return f"Scene(objects={list(self.objects)}, views={views}, leaves={list(self.leaves)})"

    def copy(self) -> Self:
        """A scene that shares these tensors, and whose bindings change on their own."""
        twin = copy.copy(self)
        twin.bound, twin.leaves = dict(self.bound), dict(self.leaves)
        return twin

    def shape_now(self) -> Self:
        """A copy whose geometry stays as it is now, whatever an optimiser does to the leaves."""
        twin = self.copy()
        for tensors in (twin.bound, twin.leaves):
            shaping = [name for name in tensors if name.rpartition(".")[2] not in names.LOOKS]
            tensors.update({name: tensors[name].clone() for name in shaping})
        return twin

    # Reading

    def __getitem__(self, name: str) -> Tensor:
        owner, kind = names.split(name, self.objects)
        if owner == CAMERAS and kind == "pose":
            return self._camera_from_world()
        if kind in ("rotation", "translation", "pose"):
            rotation, translation = self._placement(owner)
            if kind == "pose":
                return rotations.affine(rotation, translation)
            return rotation if kind == "rotation" else translation
        return self._read(name) if name in self.bound else self._written(owner, kind)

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
        """An object's materials and vertex colours. A bound look has one material for all faces."""
        mesh = self.objects[name].mesh
        if f"{name}.color" in self.bound:
            return (Material(self[f"{name}.color"]),), None
        if f"{name}.vertex_colors" in self.bound:
            return (Material(),), self[f"{name}.vertex_colors"]
        if f"{name}.texture" in self.bound:
            clamp = any(material.clamp for material in mesh.materials)
            return (Material(texture=self[f"{name}.texture"], clamp=clamp),), None
        return mesh.materials, mesh.colors

    def projections(self) -> Tensor:
        """float64 (views, 3, 4): from the world to homogeneous pixels."""
        intrinsics = self._intrinsics.clone()
        if "cameras.focal" in self.bound:
            zoom = self["cameras.focal"] / self._intrinsics[:, 0, 0]
            intrinsics[:, :2, :2] = self._intrinsics[:, :2, :2] * zoom[:, None, None]
        if "cameras.principal_point" in self.bound:
            intrinsics[:, :2, 2] = self["cameras.principal_point"]
        return intrinsics @ self._camera_from_world()[:, :3]

    # Binding

    def __setitem__(self, name: str, value: Any) -> None:
        owner, kind = names.split(name, self.objects)
        tensor = self._tensor(name, value)
        shape, actual = self._shape(owner, kind, tensor), tuple(tensor.shape)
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
        owner, kind = names.split(name, self.objects)
        if rival := next((other for other in names.rivals(name) if other in self.leaves), None):
            raise InputError(f"{name} and {rival} set the same thing: fit one of them")
        start = self._tensor(name, self[name] if init is None else init).detach()
        if not start.isfinite().all():
            raise InputError(f"{name} cannot start at NaN or infinity")
        self[name] = start.clone()
        if kind in ("rotation", "pose"):
            batch = (len(self.cameras),) if owner == CAMERAS else ()
            template = torch.empty(*batch, 3 if kind == "rotation" else 6, device=self.device)
            leaf = torch.full_like(template, 0.0, requires_grad=True)
        else:
            template = torch.empty(self._shape(owner, kind, start), device=self.device)
            leaf = torch.full_like(template, float(start.flatten()[0]), requires_grad=True)
            leaf.detach().copy_(start)
            self.bound[name] = leaf
        if kind == "vertex_translation":
            mesh = self.objects[owner].mesh
            smooth_steps(leaf, Smoother(mesh.vertices, mesh.faces), smoothing)
        self.leaves[name] = leaf
        return leaf

    # Internals

    def _tensor(self, name: str, value: Any) -> Tensor:
        try:
            return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a number or a regular array of numbers") from error

    def _read(self, name: str) -> Tensor:
        """A bound tensor as the renderer needs it. Converting here keeps a user's leaf a leaf."""
        owner, _, kind = name.rpartition(".")
        tensor = self.bound[name].to(
            self.device, torch.float64 if owner == CAMERAS else torch.float32
        )
        shape = self._shape(owner, kind, tensor)
        return tensor if tensor.shape == shape else tensor.expand(shape)

    def _shape(self, owner: str, kind: str, value: Tensor) -> tuple[int, ...]:
        """The full shape of a parameter. Some have a choice, which `value` settles."""
        if owner == CAMERAS:
            each = {"pose": (4, 4), "focal": (), "principal_point": (2,)}
            return (len(self.cameras), *each[kind])
        if kind in ("vertex_translation", "vertex_colors"):
            return tuple(self.objects[owner].mesh.vertices.shape)
        if kind == "texture":
            sized = value if value.ndim == 3 and value.numel() else self._written(owner, kind)
            return (*sized.shape[:2], 3)
        if kind == "scale" and value.ndim == 0:
            return tuple(self.objects[owner].scale.shape)
        if kind == "rotation" and value.ndim == 2:
            return (3, 3)
        return (4, 4) if kind == "pose" else (3,)

    def _written(self, owner: str, kind: str) -> Tensor:
        if owner == CAMERAS:
            return self._intrinsics[:, 0, 0] if kind == "focal" else self._intrinsics[:, :2, 2]
        mesh = self.objects[owner].mesh
        if kind == "scale":
            return self.objects[owner].scale
        if kind == "vertex_translation":
            return torch.zeros_like(mesh.vertices)
        textures = [m.texture for m in mesh.materials if m.texture is not None]
        if kind == "texture" and textures:
            return textures[0]
        if kind == "vertex_colors" and mesh.colors is not None:
            return mesh.colors
        look = (
            textures[0]
            if textures
            else mesh.materials[0].color
            if mesh.colors is None
            else mesh.colors
        )
        mean = look.reshape(-1, 3).mean(0)
        size = {
            "color": (),
            "vertex_colors": (len(mesh.vertices),),
            "texture": (NEW_TEXTURE_SIZE,) * 2,
        }
        return mean.expand(*size[kind], 3)

    def _deformed(self, name: str) -> Tensor | None:
        if (key := f"{name}.vertex_translation") not in self.bound:
            return None
        return self.objects[name].mesh.vertices + self._read(key)

    def _placement(self, name: str) -> tuple[Tensor, Tensor]:
        """An object's rotation and translation."""
        written = self.objects[name]
        rotation, translation = written.rotation, written.translation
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
        # Turning about the object's centre makes rotation and translation independent. It moves the
        # origin, so it is right only when the translation is being fitted too.
        free = pose_key in self.leaves or translation_key in self.leaves
        pivot = written.mesh.bounds.mean(0) * self[f"{name}.scale"].detach() * free
        rotation, translation = rotations.turned(rotation, translation, change[:3], pivot)
        if pose_key in self.leaves:
            translation = translation + change[3:] * (written.size / 2)
        return rotation, translation

    def _camera_from_world(self) -> Tensor:
        poses = self._read("cameras.pose") if "cameras.pose" in self.bound else self._camera_poses
        if (change := self.leaves.get("cameras.pose")) is None:
            return poses
        change = change.double()
        rotation, translation = rotations.turned(
            poses[:, :3, :3], poses[:, :3, 3], change[:, :3], self.centre
        )
        return rotations.affine(rotation, translation + change[:, 3:] * (self.size / 2))


def _broadcasts(actual: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(actual), reversed(shape), strict=False)
    return len(actual) <= len(shape) and all(a in (1, s) for a, s in pairs)
