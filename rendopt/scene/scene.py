"""A scene: objects, cameras and lights, and the tensors that are bound to their parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import InputError
from ..optim.hooks import attach
from ..optim.leaves import leaf
from ..optim.preconditioners import Preconditioner
from . import parameters as kinds
from . import rotations, values
from .camera import Camera
from .instance import SceneObject
from .lights import Light, light_specs
from .material import BASE_COLOR, Material
from .mesh import Mesh, moved
from .model import Model
from .parameters import CAMERAS, ParameterTable, parameter_table
from .settings import RenderSettings
from .specs import Chart, ParameterSpec


class Scene:
    """Objects, cameras and lights whose parameters are read and bound by dotted name.

    ``scene["can.translation"]`` is the current value. Assigning binds any tensor, computed or not,
    and `leaf` makes and binds one to optimise. Each render reads the bound tensors afresh. Binding
    never changes `objects`, `cameras` or `lights`, which hold the parameters' defaults.

    Args:
        cache: Where renderers keep what they derive from faces, UVs and textures. Scenes that are
            built anew from the same tensors at every step can share one, and save that work.
    """

    objects: dict[str, SceneObject]
    default_intrinsics: Tensor
    """float64 (views, 3, 3): each camera's K, as it was given."""
    default_poses: Tensor
    """float64 (views, 4, 4): each camera's camera-from-world matrix, as it was given."""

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
        self._set_cameras(cameras)
        self.lights = moved(dict(lights or {}), self.device)
        self.models = moved(dict(models or {}), self.device)
        self.table = self._table()
        self.settings = settings or RenderSettings()
        self.cache = {} if cache is None else cache
        self.bound: dict[str, Tensor] = {}
        """The bound tensors. For a parameter with a chart and a leaf, the origin of that chart."""
        self.leaves: dict[str, Tensor] = {}
        self.preconditioners: dict[str, Preconditioner] = {}
        """Of the leaves that have one."""
        self.source: Any = None
        """The experiment that this scene was loaded from, if any."""
        self._drivers = {model.drives: name for name, model in self.models.items()}
        with torch.no_grad():
            for name in self._drivers:
                self._accept(name, self._model_output(name))

    def __repr__(self) -> str:
        views = f"{len(self.cameras)} x {self.width}x{self.height}"
        return f"Scene(objects={list(self.objects)}, views={views}, leaves={list(self.leaves)})"

    def __getstate__(self) -> dict[str, Any]:
        """The table holds functions, and the cache goes by the identity of tensors."""
        return vars(self) | {"table": None, "cache": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.table = self._table()
        for name, preconditioner in self.preconditioners.items():
            attach(self.leaves[name], preconditioner)

    @cached_property
    def bounds(self) -> Tensor:
        """float64 (2, 3): the corners of the objects' bounding box, with nothing bound."""
        points = torch.cat([instance.points.detach() for instance in self.objects.values()])
        return torch.stack([points.amin(0), points.amax(0)]).double()

    @cached_property
    def size(self) -> float:
        """The diagonal of `bounds`."""
        return float(self.bounds.diff(dim=0).norm()) or 1.0

    # Copies

    def copy(self) -> Self:
        """A scene that shares these tensors, and whose bindings change on their own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), bound=dict(self.bound), leaves=dict(self.leaves))
        twin.preconditioners = dict(self.preconditioners)
        return twin

    def with_cameras(self, cameras: Sequence[Camera]) -> Self:
        """A copy that is seen through other cameras."""
        twin = self.copy()
        twin._set_cameras(cameras)
        return twin

    def with_settings(self, settings: RenderSettings | None = None) -> Self:
        """A copy that is rendered with other settings: by default, the rasteriser's albedo."""
        twin = self.copy()
        twin.settings = settings or RenderSettings()
        return twin

    def with_frozen_geometry(self) -> Self:
        """A copy whose geometry stays as it is now, whatever an optimiser does to the leaves."""
        twin = self.copy()
        for name, tensor in self.bound.items():
            if self.table.spec(name).moves_geometry:
                twin.bound[name] = tensor.clone()
                if name in self.leaves and self.table.spec(name).chart:
                    twin.leaves[name] = self.leaves[name].clone()
        return twin

    # Reading

    def __getitem__(self, name: str) -> Tensor:
        owner, spec = self.table[name]
        if spec.compose is not None:
            return spec.compose(self, owner)
        value = self.assigned(owner, spec)
        return values.default(self, owner, spec) if value is None else value

    def assigned(self, owner: str, spec: ParameterSpec) -> Tensor | None:
        """What a binding or a model gives a parameter, in its full shape on the scene's device.

        The conversion happens here, at each read, so that a user's leaf stays a leaf.
        """
        name = spec.of(owner)
        if name not in self.bound and name not in self._drivers:
            return None
        tensor = self.bound[name] if name in self.bound else self._model_output(name)
        tensor = tensor.to(self.device, torch.float64 if owner == CAMERAS else torch.float32)
        shape = values.shape(self, owner, spec, tensor)
        return tensor if tensor.shape == shape else tensor.expand(shape)

    def scale_of(self, name: str) -> float:
        """About the largest change in a leaf that a fit could need, in the leaf's units."""
        owner, spec = self.table[name]
        return spec.scale(self, owner, self.leaves[name].detach())

    def vertices(self, name: str) -> Tensor:
        """An object's (V, 3) positions in world space."""
        rotation, translation = self.placement(name)
        linear = rotation * self[kinds.SCALE.of(name)]
        return torch.addmm(translation, self.local_vertices(name), linear.T)

    def local_vertices(self, name: str) -> Tensor:
        """An object's (V, 3) positions in its own frame, deformed but not scaled."""
        vertices = self.objects[name].mesh.vertices
        for spec in kinds.OBJECT_SPECS:
            if spec.deform is not None and (value := self.assigned(name, spec)) is not None:
                vertices = spec.deform(vertices, value)
        return vertices

    def normals(self, name: str) -> Tensor:
        """An object's (N, 3) shading normals in world space, of about unit length.

        Its mesh's `shading_normals.faces` gives the row for each corner.
        """
        mesh, vertices = self.objects[name].mesh, self.local_vertices(name)
        at_rest = vertices is mesh.vertices and not vertices.requires_grad
        normals = mesh.shading_normals.at(None if at_rest else vertices)
        if (offset := self.assigned(name, kinds.NORMAL_OFFSET)) is not None:
            normals = normals + offset
        scale = self[kinds.SCALE.of(name)]
        return normals @ (self.placement(name)[0] * (scale.detach().mean() / scale)).T

    def placement(self, name: str) -> tuple[Tensor, Tensor]:
        """An object's (3, 3) rotation and (3,) translation. Each overrides its part of a pose."""
        instance = self.objects[name]
        rotation, translation = instance.rotation, instance.translation
        if (value := self.assigned(name, kinds.POSE)) is not None:
            rotation, translation = value[:3, :3], value[:3, 3]
        if (value := self.assigned(name, kinds.ROTATION)) is not None:
            rotation = rotations.as_matrix(value)
        if (value := self.assigned(name, kinds.TRANSLATION)) is not None:
            translation = value
        tangent = self.leaves.get(kinds.POSE.of(name), self.leaves.get(kinds.ROTATION.of(name)))
        if tangent is None:
            return rotation, translation
        # Turning about the object's centre makes rotation and translation independent. It moves the
        # origin, so it is right only when the translation is being fitted too.
        pivot = torch.zeros_like(translation)
        if len(tangent) == Chart.RIGID.value or kinds.TRANSLATION.of(name) in self.leaves:
            pivot = instance.mesh.bounds.mean(0) * self[kinds.SCALE.of(name)].detach()
        return rotations.retract(rotation, translation, tangent, pivot, instance.size / 2)

    def pose(self, name: str) -> Tensor:
        """An object's (4, 4) rigid motion into world space, without its scale."""
        return rotations.affine(*self.placement(name))

    def world_from_object(self, name: str) -> Tensor:
        """An object's (4, 4) matrix into world space, with its scale."""
        rotation, translation = self.placement(name)
        return rotations.affine(rotation * self[kinds.SCALE.of(name)], translation)

    def appearance(self, name: str) -> tuple[tuple[Material, ...], Tensor | None]:
        """An object's current materials, and its (V, 3) vertex colours if it has any."""
        mesh = self.objects[name].mesh
        materials, colors = mesh.materials, mesh.colors
        for spec in kinds.OBJECT_SPECS:
            if spec.slot is not None and (value := self.assigned(name, spec)) is not None:
                if spec.slot is BASE_COLOR:
                    colors, value = (value, None) if spec.domain == "vertex" else (None, value)
                materials = tuple(material.filled(spec.slot, value) for material in materials)
        return materials, colors

    def current_lights(self) -> list[Light]:
        """The lights, with the current values of their parameters."""
        return [
            replace(light, **{spec.kind: self[spec.of(name)] for spec in light_specs(type(light))})  # type: ignore[arg-type]
            for name, light in self.lights.items()
        ]

    def intrinsics(self) -> Tensor:
        """float64 (views, 3, 3): each camera's current K."""
        intrinsics = self.default_intrinsics.clone()
        if (focal := self.assigned(CAMERAS, kinds.FOCAL)) is not None:
            zoom = focal / self.default_intrinsics[:, 0, 0]
            intrinsics[:, :2, :2] = self.default_intrinsics[:, :2, :2] * zoom[:, None, None]
        if (principal_point := self.assigned(CAMERAS, kinds.PRINCIPAL_POINT)) is not None:
            intrinsics[:, :2, 2] = principal_point
        return intrinsics

    def camera_from_world(self) -> Tensor:
        """float64 (views, 4, 4): each camera's current pose. A leaf turns it about the scene."""
        poses = self.assigned(CAMERAS, kinds.CAMERA_POSE)
        poses = self.default_poses if poses is None else poses
        if (tangent := self.leaves.get(kinds.CAMERA_POSE.of(CAMERAS))) is None:
            return poses
        motion = poses[:, :3, :3], poses[:, :3, 3]
        motion = rotations.retract(*motion, tangent, self.bounds.mean(0), self.size / 2)
        return rotations.affine(*motion)

    # Binding

    def __setitem__(self, name: str, value: Any) -> None:
        excluded = self.table.excluded(name)
        for driven in self._drivers.keys() & {name, *excluded}:
            model = self._drivers[driven]
            raise InputError(f"the model '{model}' sets {name}; use {kinds.CODE.of(model)}")
        tensor = values.as_tensor(name, value)
        self._accept(name, tensor)
        is_part_of_pose = self.table.spec(name) in (kinds.ROTATION, kinds.TRANSLATION)
        for replaced in [name] if is_part_of_pose else [name, *excluded]:
            self.unbind(replaced)
        self.bound[name] = tensor

    def unbind(self, name: str) -> None:
        """Return a parameter to its default."""
        for bindings in (self.bound, self.leaves, self.preconditioners):
            bindings.pop(name, None)

    def leaf(self, name: str, init: Any = None, *, smoothing: float | None = None) -> Tensor:
        """Make a leaf tensor on the scene's device, and bind it.

        The leaf is the parameter's value, except for rotations and poses. There it is the change
        from `init`, and starts at zero: a rotation vector in radians, followed for a pose by a
        shift in units of half the object's or scene's diagonal. ``scene[name]`` gives the matrix.

        Args:
            init: The start. A scalar fills the leaf. By default, the current value.
            smoothing: How far each of Adam's steps spreads, for `vertex_translation` and `texture`.
                With 0, the steps are plain.
        """
        owner, spec = self.table[name]
        for other in self.leaves.keys() & self.table.excluded(name):
            raise InputError(f"{name} and {other} set the same thing: fit one of them")
        start = values.as_tensor(name, self[name] if init is None else init).detach()
        if not start.isfinite().all():
            raise InputError(f"{name} cannot start at NaN or infinity")
        self[name] = start.clone()
        shape = values.shape(self, owner, spec, start)
        if spec.chart is None:
            made = self.bound[name] = leaf(start, torch.empty(shape, device=self.device))
        else:
            made = leaf(0.0, torch.empty(*shape[:-2], spec.chart.value, device=self.device))
        self.leaves[name] = made
        if spec.preconditioner is not None:
            amount = spec.smoothing if smoothing is None else smoothing
            self.preconditioners[name] = spec.preconditioner(self, owner, made, amount)
            attach(made, self.preconditioners[name])
        return made

    def set_mesh(self, name: str, mesh: Mesh) -> None:
        """Give an object another mesh. What is bound to it stays bound, and must still fit."""
        self.objects = self.objects | {name: replace(self.objects[name], mesh=mesh)}

    def set_scale(self, name: str, scale: Tensor) -> None:
        """Replace the scale that an object is written with, and so its size and the scene's."""
        self.objects = self.objects | {name: replace(self.objects[name], scale=scale)}
        for derived in ("bounds", "size"):
            vars(self).pop(derived, None)

    def to(self, *how: Any, **options: Any) -> Self:
        """Move the scene, as `torch.Tensor.to` would. Its leaves stay the same tensors, and leaves.

        A type applies to the leaves alone: images are always float32.
        """
        self.device = torch.empty(0, device=self.device).to(*how, **options).device
        for tensor in self.leaves.values():
            tensor.data = tensor.data.to(*how, **options)
            tensor.grad = None
        for part in ("objects", "lights", "models", "default_intrinsics", "default_poses"):
            setattr(self, part, moved(getattr(self, part), self.device))
        for model in self.models.values():
            if isinstance(model.function, torch.nn.Module):
                model.function.to(self.device)
        vars(self).pop("bounds", None)
        return self

    # Internals

    def _table(self) -> ParameterTable:
        classes = {name: type(light) for name, light in self.lights.items()}
        return parameter_table(self.objects, classes, self.models)

    def _set_cameras(self, cameras: Sequence[Camera]) -> None:
        if len({camera.orthographic for camera in cameras}) > 1:
            raise InputError("all cameras must be perspective, or all orthographic")
        self.cameras = tuple(cameras)
        self.width = max(camera.width for camera in cameras)
        self.height = max(camera.height for camera in cameras)
        """With `width`, the size of the smallest image that holds every view."""
        self.default_intrinsics = torch.stack([c.K.double() for c in cameras]).to(self.device)
        poses = [rotations.affine(c.R.double(), c.t.double()) for c in cameras]
        self.default_poses = torch.stack(poses).to(self.device)

    def _model_output(self, name: str) -> Tensor:
        model = self._drivers[name]
        return self.models[model](self[kinds.CODE.of(model)], self.table.spec(name))

    def _accept(self, name: str, tensor: Tensor) -> None:
        """Check a value for a parameter, and give a mesh the UVs that a texture needs."""
        owner, spec = self.table[name]
        values.check(self, owner, spec, tensor)
        if spec.domain == "texel":
            mesh = self.objects[owner].mesh
            if (unwrapped := mesh.unwrapped(kinds.NEW_TEXTURE_SIZE)) is not mesh:
                self.set_mesh(owner, unwrapped)
