"""redner's lights for deferred shading. Vectors are (3,), in world space, and intensity is RGB."""

from dataclasses import dataclass

from torch import Tensor

from ..rendering.lighting import illuminate
from ..scene.lights import Light
from ..scene.mesh import moved


class DeferredLight:
    """A light for `render_deferred`. To define a new kind, subclass this and override `render`."""

    def render(self, position: Tensor, normal: Tensor, albedo: Tensor) -> Tensor:
        """Shade a diffuse surface. The arguments and the linear result are all (..., 3)."""
        return illuminate([moved(self.to_core_light(), albedo.device)], albedo, normal, position)

    def to_core_light(self) -> Light:
        """Return the equivalent light of rendopt."""
        raise NotImplementedError


@dataclass(eq=False)
class AmbientLight(DeferredLight):
    """Light that reaches every surface equally."""

    intensity: Tensor

    def to_core_light(self) -> Light:
        return Light("ambient", self.intensity)


@dataclass(eq=False)
class PointLight(DeferredLight):
    """Light from a point, which falls off with the square of the distance."""

    position: Tensor
    intensity: Tensor

    def to_core_light(self) -> Light:
        return Light("point", self.intensity, self.position)


@dataclass(eq=False)
class DirectionalLight(DeferredLight):
    """Parallel light that travels along `direction`."""

    direction: Tensor
    intensity: Tensor

    def to_core_light(self) -> Light:
        return Light("directional", self.intensity, direction=self.direction)


@dataclass(eq=False)
class SpotLight(DeferredLight):
    """Light from a point, times a power of the cosine to its axis, with no distance falloff."""

    position: Tensor
    spot_direction: Tensor
    spot_exponent: Tensor
    intensity: Tensor

    def to_core_light(self) -> Light:
        aim = self.position, self.spot_direction, self.spot_exponent
        return Light("spot", self.intensity, *aim, falloff=False)
