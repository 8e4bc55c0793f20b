"""rendopt's own differentiable rasteriser, for the CPU and CUDA."""

import torch
from torch import Tensor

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

        def depth() -> Tensor:
            pixels, coverage = shade(seen, packer.bare(scene.device, DEPTH))
            covered = pixels[..., 0]
            with torch.no_grad():
                mean = covered / coverage.clamp_min(1e-6)
            # An outline takes a pixel from 0 to its depth in one jump, which has no derivative.
            # The premultiplied depth makes the same change gradually, so its gradient stands in.
            return mean + (covered - covered.detach())

        return Rendering(color, mask, depth, lambda: shade(seen, packer.normals(shape, NORMAL))[0])
