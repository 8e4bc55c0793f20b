"""rendopt's own differentiable rasteriser, for the CPU and CUDA."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...errors import InputError
from ...scene import Scene
from ..protocol import Rendering
from ..viewport import Viewport
from .fragments import Fragments
from .kernels.shading import NORMAL, NORMAL_AS_COLOR
from .packing import Packer, attribute, joined
from .passes import shade
from .visible import Visibility, find_visible

__all__ = ["Fragments", "Rasteriser"]


class Rasteriser:
    def __init__(self) -> None:
        self._packer = Packer()
        self._spares: dict[Any, Tensor] = {}

    def render(self, scene: Scene, viewport: Viewport) -> Rendering:
        packer, shading, seen = self._packer, scene.settings.shading, self._visible(scene, viewport)
        if shading == "albedo":
            color, mask = shade(seen, packer.albedo(scene))
        elif shading == "normals":
            color, mask = shade(seen, packer.normals(scene, NORMAL_AS_COLOR))
        elif shading == "lit":
            fragments = Fragments(scene, replace(viewport, film=None), seen, packer)
            color, mask = fragments.resolve(fragments.lit())
        else:
            raise InputError(f"`shading: {shading}` needs `renderer: redner`")
        shape = scene.shape_now()
        return Rendering(
            color,
            mask,
            lambda: viewport.depth(*shade(seen, attribute(seen.vertices, seen.frame.faces))),
            lambda: shade(seen, packer.normals(shape, NORMAL))[0],
        )

    def fragments(self, scene: Scene, viewport: Viewport) -> Fragments:
        return Fragments(scene.copy(), viewport, self._visible(scene, viewport), self._packer)

    def _visible(self, scene: Scene, viewport: Viewport) -> Visibility:
        if (samples := scene.settings.samples) not in (1, 4, 16):
            raise InputError(f"the rasteriser takes 1, 4 or 16 samples, not {samples}")
        vertices = joined([scene.vertices(name) for name in scene.objects])
        return find_visible(vertices, self._packer.topology(scene), viewport, samples, self._spares)
