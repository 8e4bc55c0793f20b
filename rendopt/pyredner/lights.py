"""redner's deferred lights, as rendopt's."""

from dataclasses import dataclass

from torch import Tensor

from ..rendering.lighting import illuminate
from ..scene.lights import Light
from ..scene.mesh import moved


class DeferredLight:
    """A subclass of one's own overrides `render`."""

    def render(self, position: Tensor, normal: Tensor, albedo: Tensor) -> Tensor:
        return illuminate([moved(self.converted(), albedo.device)], albedo, normal, position)

    def converted(self) -> Light:
        raise NotImplementedError


@dataclass(eq=False)
class AmbientLight(DeferredLight):
    intensity: Tensor

    def converted(self) -> Light:
        return Light("ambient", self.intensity)


@dataclass(eq=False)
class PointLight(DeferredLight):
    position: Tensor
    intensity: Tensor

    def converted(self) -> Light:
        return Light("point", self.intensity, self.position)


@dataclass(eq=False)
class DirectionalLight(DeferredLight):
    direction: Tensor
    intensity: Tensor

    def converted(self) -> Light:
        return Light("directional", self.intensity, direction=self.direction)


@dataclass(eq=False)
class SpotLight(DeferredLight):
    position: Tensor
    spot_direction: Tensor
    spot_exponent: Tensor
    intensity: Tensor

    def converted(self) -> Light:
        aim = self.position, self.spot_direction, self.spot_exponent
        return Light("spot", self.intensity, *aim, falloff=False)
