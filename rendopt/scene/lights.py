"""Lights, as a class for each type. docs/lighting.md gives their units.

A class holds all there is to a type of light: its config keys, its parameters and what it emits.
Defining a subclass of `Light` is enough for configs and for every renderer to take it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from ..deferred import torch
from ..errors import InputError, suggestion
from ..geometry.directions import dot, harmonics, unit
from .specs import ParameterSpec

if TYPE_CHECKING:
    from torch import Tensor

    from .scene import Scene

LIGHT_TYPES: dict[str, Any] = {}
"""Every subclass of `Light`, by its `type`."""


@dataclass(frozen=True)
class Quantity:
    """What one field of a light holds. The field's name is its key in a config."""

    form: Literal["color", "point", "direction", "harmonics", "number", "length", "flag", "image"]
    """Decides what a config may give."""
    default: Any
    description: str
    required: bool = True
    """Whether a config must give it."""
    spec: ParameterSpec | None = None
    """How it is fitted, if it can be. It is then a tensor, and its kind is the field's name."""

    def field(self) -> Any:
        """A dataclass field that holds this quantity."""
        return field(default_factory=self._default, metadata={"quantity": self})

    def _default(self) -> Any:
        return torch.tensor(self.default) if self.spec else self.default


def _magnitude(scene: Scene, owner: str, leaf: Tensor) -> float:
    """Makes the learning rate 5% of the start's largest number, or 0.05 from a start of zero."""
    return 2.5 * float(leaf.abs().max()) or 2.5


def _distance(scene: Scene, owner: str, leaf: Tensor) -> float:
    return max(scene.size, float((leaf - scene.bounds.mean(0)).norm()))


# A light's start says little about its strength, and a long step in that meets no local minimum.
_STRENGTH = ParameterSpec("", _magnitude, max_growth=100)
_RADIANT = replace(_STRENGTH, bounds=lambda _: (0.0, None), components="rgb")
_PLACE = ParameterSpec("", _distance)
_AIM = ParameterSpec("", _magnitude)

INTENSITY = Quantity("color", [1.0] * 3, "One number or three; 1 if omitted", False, _RADIANT)
POSITION = Quantity("point", [0.0] * 3, "A point in world space", spec=_PLACE)
DIRECTION = Quantity("direction", [0.0, -1.0, 0.0], "The way that the light travels", spec=_AIM)
HARMONICS = Quantity("harmonics", [[0.0] * 3] * 9, "Nine rows of `[r, g, b]`", spec=_STRENGTH)
EXPONENT = Quantity("number", 1.0, "How narrow a spot's beam is; 1 if omitted", False)
FALLOFF = Quantity("flag", True, "False if a spot does not weaken with distance", False)
SIZE = Quantity("length", 1.0, "The side of an area light's square")
IMAGE = Quantity("image", None, "An environment's latitude-longitude map")


@dataclass(frozen=True, eq=False, init=False)
class Light:
    """One light. ``Light("point", position=p)`` makes an instance of that type's class.

    A subclass gives `type` its name as the default, and overrides the methods for the ways in which
    it emits. Positions and unit normals are (..., 3), in world space.
    """

    type: str = ""

    shadings: ClassVar[tuple[str, ...]] = ("lit",)
    """The shadings that can show it: `lit` calls `diffuse` and `incident`, and `pathtraced` calls
    `emitter` and `environment`."""
    reads: ClassVar[tuple[str, ...]] = ("normal", "position")
    """What `lit` must interpolate for it. Each costs a pass over the samples."""

    def __init_subclass__(cls) -> None:
        LIGHT_TYPES[cls.type] = cls

    def __new__(cls, type: str = "", *_: Any, **__: Any) -> Light:
        return object.__new__(light_class(type) if cls is Light else cls)

    def diffuse(self, normal: Tensor) -> Tensor | None:
        """For light from all round: the (..., 3) radiance of a white Lambertian surface."""
        return None

    def incident(self, position: Tensor) -> tuple[Tensor, Tensor | float, Tensor] | None:
        """For light from one point: the unit vector to it, its attenuation, and its intensity."""
        return None

    def emitter(self) -> tuple[Tensor, Tensor] | None:
        """For a quad that shines: its (4, 3) corners, wound counter-clockwise, and its radiance."""
        return None

    def environment(self) -> Tensor | None:
        """For a sky: its radiance, as (3,) or as (H, W, 3) by latitude and longitude."""
        return None


@dataclass(frozen=True, eq=False)
class AmbientLight(Light):
    """The same radiance from every direction."""

    type: str = "ambient"
    intensity: Tensor = INTENSITY.field()
    shadings = ("lit", "pathtraced")
    reads = ()

    def diffuse(self, normal: Tensor) -> Tensor:
        return self.intensity

    def environment(self) -> Tensor:
        return self.intensity


@dataclass(frozen=True, eq=False)
class DirectionalLight(Light):
    """Parallel rays, as from the sun. `intensity` is the irradiance on a surface facing them."""

    type: str = "directional"
    intensity: Tensor = INTENSITY.field()
    direction: Tensor = DIRECTION.field()
    reads = ("normal",)

    def incident(self, position: Tensor) -> tuple[Tensor, float, Tensor]:
        return -unit(self.direction), 1.0, self.intensity


@dataclass(frozen=True, eq=False)
class PointLight(Light):
    """Shines evenly from one point, and weakens with the square of distance."""

    type: str = "point"
    intensity: Tensor = INTENSITY.field()
    position: Tensor = POSITION.field()

    def incident(self, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        offset = self.position - position
        inverse_distance = (dot(offset, offset) + 1e-24).rsqrt()
        return offset * inverse_distance, inverse_distance.square(), self.intensity


@dataclass(frozen=True, eq=False)
class SpotLight(PointLight):
    """A point light times the cosine from its `direction`, to the power `exponent`."""

    type: str = "spot"
    direction: Tensor = DIRECTION.field()
    exponent: Tensor | float = EXPONENT.field()
    falloff: bool = FALLOFF.field()

    def incident(self, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        to_light, inverse_square, intensity = super().incident(position)
        cosine = -dot(to_light, unit(self.direction))
        beam = cosine.clamp_min(1e-12) ** self.exponent * (cosine > 0)
        return to_light, beam * inverse_square if self.falloff else beam, intensity


@dataclass(frozen=True, eq=False)
class HarmonicLight(Light):
    """Distant radiance, as (9, 3) coefficients of the real spherical harmonics up to order 2."""

    type: str = "harmonic"
    coefficients: Tensor = HARMONICS.field()
    reads = ("normal",)

    def diffuse(self, normal: Tensor) -> Tensor:
        planes: Tensor = torch.tensordot(self.coefficients, harmonics(normal), ([0], [-1]))
        return planes.movedim(0, -1)


@dataclass(frozen=True, eq=False)
class AreaLight(Light):
    """A square of radiance `intensity`, which shines along its `direction`."""

    type: str = "area"
    intensity: Tensor = INTENSITY.field()
    position: Tensor = POSITION.field()
    direction: Tensor = DIRECTION.field()
    size: float = SIZE.field()
    shadings = ("pathtraced",)

    def emitter(self) -> tuple[Tensor, Tensor]:
        normal = unit(self.direction)
        tangent = unit(torch.linalg.cross(torch.eye(3).to(normal)[normal.abs().argmin()], normal))
        axes = torch.stack([tangent, torch.linalg.cross(normal, tangent)]) * (self.size / 2)
        corners = normal.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes
        return self.position + corners, self.intensity


@dataclass(frozen=True, eq=False)
class EnvironmentLight(Light):
    """Distant radiance: an (H, W, 3) `image` by latitude and longitude, times `intensity`."""

    type: str = "environment"
    intensity: Tensor = INTENSITY.field()
    image: Tensor | None = IMAGE.field()
    shadings = ("pathtraced",)

    def environment(self) -> Tensor:
        return self.intensity if self.image is None else self.intensity * self.image


def light_class(name: str) -> type[Light]:
    """The class of the lights whose `type` is `name`."""
    if name not in LIGHT_TYPES:
        raise InputError(f"unknown light '{name}'; {suggestion(name, LIGHT_TYPES)}")
    return cast(type[Light], LIGHT_TYPES[name])


def quantities(light: type) -> dict[str, Quantity]:
    """What each field of a class of lights holds, but for `type`."""
    return {entry.name: entry.metadata["quantity"] for entry in fields(light) if entry.metadata}


@cache
def light_specs(light: type) -> tuple[ParameterSpec, ...]:
    """The parameters that a class of lights has."""
    return tuple(
        replace(q.spec, kind=name, changes_color=True)
        for name, q in quantities(light).items()
        if q.spec
    )


def check_lights(shading: str, lights: Mapping[str, type[Light]]) -> None:
    """Refuse lights that a shading cannot show, or none at all where it needs some."""
    shown = [name for name, light in LIGHT_TYPES.items() if shading in light.shadings]
    if shown and not lights:
        raise InputError(f"`shading: {shading}` needs at least one light")
    for name, light in lights.items():
        if shown and light.type not in shown:
            allowed = f"`shading: {shading}` takes only {', '.join(shown)}"
            raise InputError(f"'{name}' is {light.type}, but {allowed}")
