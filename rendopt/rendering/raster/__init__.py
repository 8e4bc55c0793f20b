"""rendopt's own differentiable rasteriser, for the CPU and CUDA."""

from dataclasses import replace

from ...errors import InputError
from ...scene.scene import Scene
from ..protocol import Rendering
from ..viewport import Viewport
from .fragments import Fragments
from .kernels.shading import BLANK, NORMAL, NORMAL_AS_COLOR, Surface
from .packing import Packer, attribute, bare, joined
from .passes import shade
from .visible import Geometry, Visibility, find_visible

__all__ = ["Fragments", "Rasteriser"]


class Rasteriser:
    def __init__(self) -> None:
        self._packer = Packer()

    def render(self, scene: Scene, viewport: Viewport) -> Rendering:
        packer, seen = self._packer, self._visible(scene, viewport)
        if scene.settings.shading == "lit":
            fragments = Fragments(scene, replace(viewport, film=None), seen, packer)
            color, mask = fragments.resolve(fragments.lit())
        else:
            color, mask = shade(seen, self.surface(scene, "color"))
        shape, faces = scene.shape_now(), seen.frame.faces
        return Rendering(
            color,
            mask,
            lambda: viewport.depth(*shade(seen, attribute(seen.geometry.world_vertices, faces))),
            lambda: shade(seen, self.surface(shape, "normal"))[0],
        )

    def fragments(self, scene: Scene, viewport: Viewport) -> Fragments:
        return Fragments(scene.copy(), viewport, self._visible(scene, viewport), self._packer)

    def surface(self, scene: Scene, image: str) -> Surface:
        """What gives a rendering's `normal`, its `mask` alone or, unless it is lit, its `color`."""
        shading = scene.settings.shading
        if image == "mask":
            return bare(scene.device, BLANK)
        if image == "normal" or shading == "normals":
            return self._packer.normals(scene, NORMAL if image == "normal" else NORMAL_AS_COLOR)
        if shading == "pathtraced":
            raise InputError(f"`shading: {shading}` needs `renderer: redner`")
        return self._packer.albedo(scene)

    def geometry(self, scene: Scene, viewport: Viewport) -> Geometry:
        if (samples := scene.settings.samples) not in (1, 4, 16):
            raise InputError(f"the rasteriser takes 1, 4 or 16 samples, not {samples}")
        if len(scene.objects) == 1:
            (name,) = scene.objects
            vertices, to_world = scene.own_vertices(name), scene.world_from_object(name)
        else:
            vertices, to_world = joined([scene.vertices(name) for name in scene.objects]), None
        return Geometry.of(vertices, to_world, self._packer.topology(scene), viewport, samples)

    def _visible(self, scene: Scene, viewport: Viewport) -> Visibility:
        return Visibility(geometry := self.geometry(scene, viewport), find_visible(geometry))
