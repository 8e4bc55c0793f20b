"""rendopt's own differentiable rasteriser, for the CPU and CUDA.

`packing` turns a scene into tables, `visibility` finds the nearest face at every sample, and
`passes` shades those samples under autograd. `fused` does the same with a built-in loss and no
images in between. The code that runs on the device is in `kernels`.
"""

from dataclasses import replace

from torch import Tensor

from ...scene.scene import Scene
from ..protocol import Rendering
from ..viewport import Viewport
from .fragments import Fragments
from .kernels.shading import COVERAGE_ONLY, NORMAL, NORMAL_AS_COLOR, Surface
from .packing import Packer, attribute_surface, concatenate, empty_surface
from .passes import shade
from .visibility import Geometry, rasterize_geometry


class Rasteriser:
    """The `Renderer` for one scene and its copies. It caches the tables that do not change."""

    def __init__(self) -> None:
        self._packer = Packer()

    def render(self, scene: Scene, viewport: Viewport) -> Rendering:
        """The images of the viewport's pinhole cameras, before any lens resampling."""
        geometry = self.geometry(scene, viewport)
        frame = rasterize_geometry(geometry)
        if scene.settings.shading == "lit":
            pinhole = replace(viewport, resampling=None)
            fragments = Fragments(scene, pinhole, geometry, frame, self._packer)
            color, mask = fragments.resolve(fragments.lit())
        else:
            color, mask = shade(geometry, frame, self.surface(scene, "color"))
        snapshot = scene.with_frozen_geometry()

        def depth() -> Tensor:
            positions = attribute_surface(geometry.world_vertices, frame.faces)
            return viewport.depth(*shade(geometry, frame, positions))

        return Rendering(
            color, mask, depth, lambda: shade(geometry, frame, self.surface(snapshot, "normal"))[0]
        )

    def fragments(self, scene: Scene, viewport: Viewport) -> Fragments:
        """The covered samples of the viewport, for shading in torch."""
        geometry = self.geometry(scene, viewport)
        frame = rasterize_geometry(geometry)
        return Fragments(scene.copy(), viewport, geometry, frame, self._packer)

    def surface(self, scene: Scene, image: str) -> Surface:
        """The surface to shade for a rendering's `normal`, its `mask` or its unlit `color`."""
        shading = scene.settings.shading
        if image == "mask":
            return empty_surface(scene.device, COVERAGE_ONLY)
        if image == "normal" or shading == "normals":
            return self._packer.normals(scene, NORMAL if image == "normal" else NORMAL_AS_COLOR)
        return self._packer.albedo(scene)

    def geometry(self, scene: Scene, viewport: Viewport) -> Geometry:
        """The scene's triangles and the viewport's projections, ready to rasterise."""
        samples = scene.settings.samples
        if len(scene.objects) == 1:
            (name,) = scene.objects
            vertices, to_world = scene.local_vertices(name), scene.world_from_object(name)
        else:
            vertices, to_world = concatenate([scene.vertices(name) for name in scene.objects]), None
        return Geometry(vertices, to_world, self._packer.topology(scene), viewport, samples)
