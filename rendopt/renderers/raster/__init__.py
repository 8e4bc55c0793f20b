"""rendopt's own differentiable rasteriser, for the CPU and CUDA."""

from ...errors import InputError
from ...scene import Scene
from ..protocol import Rendering, Viewport
from .kernels.shading import DEPTH, NORMAL, NORMAL_AS_COLOR
from .packing import Packer, joined
from .passes import find_visible, shade


class Rasteriser:
    def __init__(self) -> None:
        self._packer = Packer()

    def render(self, scene: Scene, viewport: Viewport) -> Rendering:
        packer, settings = self._packer, scene.settings
        if settings.samples not in (1, 4, 16):
            raise InputError(f"samples must be 1, 4 or 16, not {settings.samples}")
        vertices = joined([scene.vertices(name) for name in scene.objects])
        size = viewport.width, viewport.height
        seen = find_visible(
            vertices, viewport.projections, packer.topology(scene), *size, settings.samples
        )
        if settings.shading == "normals":
            color, mask = shade(seen, packer.normals(scene, NORMAL_AS_COLOR))
        else:
            color, mask = shade(seen, packer.albedo(scene))
        shape = scene.shape_now()

        return Rendering(
            color,
            mask,
            lambda: shade(seen, packer.bare(scene.device, DEPTH))[0][..., 0],
            lambda: shade(seen, packer.normals(shape, NORMAL))[0],
        )
