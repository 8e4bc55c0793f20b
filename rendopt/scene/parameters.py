"""The built-in kinds of parameter, and the table from a dotted name to its owner and kind.

A new kind of parameter for objects is one more entry in `OBJECT_SPECS`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NoReturn

from ..deferred import torch
from ..errors import InputError, suggestion
from .lights import LIGHT_TYPES, light_specs
from .material import BASE_COLOR, GLOSS_SLOTS, Slot
from .specs import Chart, ParameterSpec

if TYPE_CHECKING:
    from torch import Tensor

    from ..optim.preconditioners import Preconditioner
    from .scene import Scene

CAMERAS = "cameras"
"""The owner of the cameras' parameters, which have a row for each view."""

NEW_TEXTURE_SIZE = 512
"""The side of the texture that a mesh without one gets. It matches the default view."""

FIELD_DECAY = 0.03
"""The `decay` of values at every vertex or texel. Detail keeps arriving in them to the end of a
fit, whereas a few numbers can be pinned down. For the same reason their steps never grow."""


def _unitless(scene: Scene, owner: str, leaf: Tensor) -> float:
    """The scale of radians, half diagonals, colours and codes, which span about -1 to 1."""
    return 2.0


def _relative(scene: Scene, owner: str, leaf: Tensor) -> float:
    return float(leaf.mean())


def _above_zero(leaf: Tensor) -> tuple[float, None]:
    return 1e-3 * float(leaf.min()), None


def _per_vertex(scene: Scene, owner: str, value: Tensor) -> tuple[int, ...]:
    return tuple(scene.objects[owner].mesh.vertices.shape)


def _laplacian(scene: Scene, owner: str, leaf: Tensor, amount: float) -> Preconditioner:
    from ..geometry.smoothing import Smoother
    from ..optim.preconditioners import LaplacianPreconditioner

    mesh = scene.objects[owner].mesh
    return LaplacianPreconditioner(amount, Smoother(mesh.vertices, mesh.faces))


def _pull_push(scene: Scene, owner: str, leaf: Tensor, amount: float) -> Preconditioner:
    from ..optim.preconditioners import PullPushPreconditioner

    return PullPushPreconditioner(amount, leaf.shape[:2].numel() / (scene.width * scene.height))


def _vertex_colors(scene: Scene, owner: str) -> Tensor:
    mesh = scene.objects[owner].mesh
    return mesh.mean_color().expand_as(mesh.vertices) if mesh.colors is None else mesh.colors


def _texture(scene: Scene, owner: str) -> Tensor:
    mesh = scene.objects[owner].mesh
    if len(mesh.textures) == 1:
        return mesh.textures[0]
    return mesh.mean_color().expand(NEW_TEXTURE_SIZE, NEW_TEXTURE_SIZE, 3)


def _texture_shape(scene: Scene, owner: str, value: Tensor) -> tuple[int, ...]:
    is_image = value.ndim == 3 and value.numel() > 0
    return (*(value if is_image else _texture(scene, owner)).shape[:2], 3)


def _scale_shape(scene: Scene, owner: str, value: Tensor) -> tuple[int, ...]:
    return (3,) if value.ndim else tuple(scene.objects[owner].scale.shape)


def _slot_constant(slot: Slot, scene: Scene, owner: str) -> Tensor:
    return scene.objects[owner].mesh.materials[0].constant(slot)


TRANSLATION = ParameterSpec(
    "translation",
    scale=lambda scene, owner, _: scene.objects[owner].size,
    moves_geometry=True,
    compose=lambda scene, owner: scene.placement(owner)[1],
    excludes=("pose",),
    remeshable=True,
)
VERTEX_TRANSLATION = ParameterSpec(
    "vertex_translation",
    scale=lambda scene, owner, _: scene.objects[owner].mesh.diagonal,
    default=lambda scene, owner: torch.zeros_like(scene.objects[owner].mesh.vertices),
    shape=_per_vertex,
    decay=FIELD_DECAY,
    max_growth=0,
    preconditioner=_laplacian,
    smoothing=0.05,  # Less gives finer detail, and risks flipped faces.
    domain="vertex",
    moves_geometry=True,
    deform=lambda vertices, translation: vertices + translation,
    remeshable=True,
)
ROTATION = ParameterSpec(
    "rotation",
    scale=_unitless,
    shape=lambda scene, owner, value: (3,) if value.ndim < 2 else (3, 3),  # Angles, or a matrix.
    chart=Chart.ROTATION,
    moves_geometry=True,
    compose=lambda scene, owner: scene.placement(owner)[0],
    excludes=("pose",),
)
POSE = replace(
    ROTATION,
    kind="pose",
    shape=lambda *_: (4, 4),
    chart=Chart.RIGID,
    compose=lambda scene, owner: scene.pose(owner),
    excludes=("rotation", "translation"),
)
_POSITIVE = partial(ParameterSpec, bounds=_above_zero, positive=True, moves_geometry=True)
SCALE = _POSITIVE("scale", _relative, shape=_scale_shape, remeshable=True)
NORMAL_OFFSET = ParameterSpec(
    "normal_offset",
    scale=_unitless,
    default=lambda scene, name: torch.zeros_like(scene.objects[name].mesh.shading_normals.at(None)),
    decay=FIELD_DECAY,
    max_growth=0,
    moves_geometry=True,
)
COLOR = ParameterSpec(
    BASE_COLOR.constant,
    scale=_unitless,
    default=lambda scene, owner: scene.objects[owner].mesh.mean_color(),
    shape=lambda *_: (BASE_COLOR.channels,),
    components="rgb",
    bounds=lambda leaf: (0.0, max(1.0, float(leaf.max()))),
    slot=BASE_COLOR,
    excludes=("color", "vertex_colors", "texture"),
    remeshable=True,
)
_COLOR_FIELD = partial(replace, COLOR, decay=FIELD_DECAY, max_growth=0)
VERTEX_COLORS = _COLOR_FIELD(
    kind="vertex_colors", default=_vertex_colors, shape=_per_vertex, domain="vertex"
)
TEXTURE = _COLOR_FIELD(
    kind=BASE_COLOR.texture,
    default=_texture,
    shape=_texture_shape,
    preconditioner=_pull_push,
    smoothing=0.5,  # Less is sharper, and risks speckle where the views see little.
    domain="texel",
    remeshable=False,
)
_GLOSS = partial(ParameterSpec, scale=_unitless, bounds=lambda _: (0.0, 1.0), remeshable=True)

OBJECT_SPECS = [
    *(TRANSLATION, VERTEX_TRANSLATION, ROTATION, POSE, SCALE),
    *(COLOR, VERTEX_COLORS, TEXTURE, NORMAL_OFFSET),
    *(_GLOSS(s.constant, default=partial(_slot_constant, s), slot=s) for s in GLOSS_SLOTS),
]
"""Every object has these parameters. Those that deform it do so in this order."""

CAMERA_POSE = ParameterSpec(
    "pose",
    scale=_unitless,
    default=lambda scene, _: scene.default_poses,
    chart=Chart.RIGID,
    moves_geometry=True,
    compose=lambda scene, _: scene.camera_from_world(),
)
FOCAL = _POSITIVE("focal", _relative, lambda scene, _: scene.default_intrinsics[:, 0, 0])
PRINCIPAL_POINT = ParameterSpec(
    "principal_point",
    scale=lambda scene, *_: max(scene.width, scene.height) / 2,
    default=lambda scene, _: scene.default_intrinsics[:, :2, 2],
    moves_geometry=True,
)
CAMERA_SPECS = (CAMERA_POSE, FOCAL, PRINCIPAL_POINT)

CODE = ParameterSpec("code", _unitless, moves_geometry=True)  # Its model may drive anything.


class ParameterTable(dict[str, tuple[str, ParameterSpec]]):
    """The owner and spec of each parameter, by dotted name, which is never parsed."""

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"unknown parameter '{name}'; {suggestion(name, self)}")

    def spec(self, name: str) -> ParameterSpec:
        return self[name][1]

    def excluded(self, name: str) -> list[str]:
        """The parameters that set the same thing as this one, and so cannot be fitted with it."""
        owner, spec = self[name]
        return [f"{owner}.{kind}" for kind in spec.excludes if kind != spec.kind]

    def owners(self, spec: ParameterSpec, names: Iterable[str]) -> list[str]:
        """The owners of those of the names that are of one kind."""
        return [self[name][0] for name in names if self.spec(name) is spec]


def parameter_table(
    objects: Iterable[str], lights: Mapping[str, type], models: Iterable[str] = ()
) -> ParameterTable:
    """The table for a scene with these parts. It is shared between scenes: do not change it."""
    owners = [(name, tuple(OBJECT_SPECS)) for name in objects]
    owners += [(name, light_specs(light)) for name, light in lights.items()]
    owners += [(name, (CODE,)) for name in models]
    return _table((*owners, (CAMERAS, CAMERA_SPECS)))


@lru_cache(maxsize=16)  # Some scripts build a new scene at every step.
def _table(owners: tuple[tuple[str, tuple[ParameterSpec, ...]], ...]) -> ParameterTable:
    name, count = Counter(name for name, _ in owners).most_common(1)[0]
    if count > 1:
        raise InputError(f"'{name}' names more than one object, light or model")
    return ParameterTable({spec.of(name): (name, spec) for name, specs in owners for spec in specs})


def spec_at_start(path: str) -> ParameterSpec | None:
    """The spec of the longest kind that a dotted path starts with after its owner, if there is one.

    This serves where no scene is at hand, as in an override or a stored run. The owners of a config
    have no dots in their names.
    """
    specs = [*OBJECT_SPECS, *CAMERA_SPECS, CODE]
    for light in LIGHT_TYPES.values():
        specs += light_specs(light)
    rest = path.partition(".")[2] + "."
    matching = [spec for spec in specs if rest.startswith(spec.kind + ".")]
    return max(matching, key=lambda spec: len(spec.kind), default=None)
