"""The built-in kinds of parameter, and the table from a dotted name to its owner and kind.

A new kind of parameter for objects is one more entry in `OBJECT_SPECS`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NoReturn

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


def _unitless(scene: Scene, owner: str, leaf: Tensor) -> float:
    """The scale of radians, half diagonals, colours and codes, which span about -1 to 1."""
    return 2.0


def _relative(scene: Scene, owner: str, leaf: Tensor) -> float:
    return float(leaf.mean())


def _above_zero(leaf: Tensor) -> tuple[float, None]:
    return 1e-3 * float(leaf.min()), None


def _laplacian(scene: Scene, owner: str, leaf: Tensor, amount: float) -> Preconditioner:
    from ..geometry.smoothing import Smoother
    from ..optim.preconditioners import LaplacianPreconditioner

    mesh = scene.objects[owner].mesh
    return LaplacianPreconditioner(amount, Smoother(mesh.vertices, mesh.faces))


def _pull_push(scene: Scene, owner: str, leaf: Tensor, amount: float) -> Preconditioner:
    from ..optim.preconditioners import PullPushPreconditioner

    return PullPushPreconditioner(amount, leaf.shape[:2].numel() / (scene.width * scene.height))


def _zero_normal_offsets(scene: Scene, owner: str) -> Tensor:
    return torch.zeros_like(scene.objects[owner].mesh.shading_normals.at(None))


def _mean_color(scene: Scene, owner: str) -> Tensor:
    return scene.objects[owner].mesh.mean_color()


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


def _constant(slot: Slot, scene: Scene, owner: str) -> Tensor:
    return scene.objects[owner].mesh.materials[0].constant(slot)


_GEOMETRIC = partial(ParameterSpec, moves_geometry=True)
_POSITIVE = partial(_GEOMETRIC, scale=_relative, bounds=_above_zero, positive=True)
_FIELD: dict[str, Any] = {"decay": 0.03, "max_growth": 0}
"""How values at every vertex or texel are stepped. Detail keeps arriving in them to the end of a
fit, whereas a few numbers can be pinned down. So their steps decay less, and never grow."""

TRANSLATION = _GEOMETRIC(
    "translation",
    scale=lambda scene, owner, _: scene.objects[owner].size,
    compose=lambda scene, owner: scene.placement(owner)[1],
    excludes=("pose",),
    remeshable=True,
)
VERTEX_TRANSLATION = _GEOMETRIC(
    "vertex_translation",
    scale=lambda scene, owner, _: scene.objects[owner].mesh.diagonal,
    default=lambda scene, owner: torch.zeros_like(scene.objects[owner].mesh.vertices),
    preconditioner=_laplacian,
    smoothing=0.05,  # Less gives finer detail, and risks flipped faces.
    domain="vertex",
    deform=lambda vertices, translation: vertices + translation,
    remeshable=True,
    **_FIELD,
)
ROTATION = _GEOMETRIC(
    "rotation",
    scale=_unitless,
    shape=lambda scene, owner, value: (3,) if value.ndim < 2 else (3, 3),  # Angles, or a matrix.
    chart=Chart.ROTATION,
    compose=lambda scene, owner: scene.placement(owner)[0],
    excludes=("pose",),
)
POSE = _GEOMETRIC(
    "pose",
    scale=_unitless,
    shape=lambda *_: (4, 4),
    chart=Chart.RIGID,
    compose=lambda scene, owner: scene.pose(owner),
    excludes=("rotation", "translation"),
)
SCALE = _POSITIVE("scale", shape=_scale_shape, remeshable=True)
NORMAL_OFFSET = _GEOMETRIC("normal_offset", _unitless, _zero_normal_offsets, **_FIELD)

_BASE_COLOR = partial(
    ParameterSpec,
    scale=_unitless,
    components="rgb",
    changes_color=True,
    bounds=lambda leaf: (0.0, max(1.0, float(leaf.max()))),
    slot=BASE_COLOR,
    excludes=("color", "vertex_colors", "texture"),
)
COLOR = _BASE_COLOR("color", default=_mean_color, shape=lambda *_: (3,), remeshable=True)
VERTEX_COLORS = _BASE_COLOR(
    "vertex_colors", default=_vertex_colors, domain="vertex", remeshable=True, **_FIELD
)
TEXTURE = _BASE_COLOR(
    "texture",
    default=_texture,
    shape=_texture_shape,
    preconditioner=_pull_push,
    smoothing=0.5,  # Less is sharper, and risks speckle where the views see little.
    domain="texel",
    **_FIELD,
)
_GLOSS = partial(
    ParameterSpec, scale=_unitless, bounds=lambda _: (0.0, 1.0), changes_color=True, remeshable=True
)

OBJECT_SPECS = [TRANSLATION, VERTEX_TRANSLATION, ROTATION, POSE, SCALE, NORMAL_OFFSET]
"""Every object has these parameters. Those that deform it do so in this order."""
OBJECT_SPECS += [COLOR, VERTEX_COLORS, TEXTURE]
OBJECT_SPECS += [_GLOSS(s.constant, default=partial(_constant, s), slot=s) for s in GLOSS_SLOTS]

CAMERA_POSE = _GEOMETRIC(
    "pose",
    scale=_unitless,
    default=lambda scene, _: scene.default_poses,
    chart=Chart.RIGID,
    compose=lambda scene, _: scene.camera_from_world(),
)
FOCAL = _POSITIVE("focal", default=lambda scene, _: scene.default_intrinsics[:, 0, 0])
PRINCIPAL_POINT = _GEOMETRIC(
    "principal_point",
    scale=lambda scene, *_: max(scene.width, scene.height) / 2,
    default=lambda scene, _: scene.default_intrinsics[:, :2, 2],
)
CAMERA_SPECS = (CAMERA_POSE, FOCAL, PRINCIPAL_POINT)

CODE = _GEOMETRIC("code", _unitless, changes_color=True)  # Its model may drive anything.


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
