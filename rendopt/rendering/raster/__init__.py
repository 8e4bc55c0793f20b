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
from .packing import attribute_surface, image_surface, normal_surface
from .passes import shade
from .visibility import Geometry, rasterize_geometry


def render(scene: Scene, viewport: Viewport) -> Rendering:
    """The images of the viewport's pinhole cameras. Unchanging tables are kept in `scene.cache`."""
    geometry = Geometry(scene, viewport)
    frame = rasterize_geometry(geometry)
    if scene.settings.shading == "lit":
        pinhole = replace(viewport, resampling=None)
        fragments = Fragments(scene, pinhole, geometry, frame)
        color, mask = fragments.resolve(fragments.lit())
    else:
        color, mask = shade(geometry, frame, image_surface(scene, "color"))
    snapshot = scene.with_frozen_geometry()

    def depth() -> Tensor:
        positions = attribute_surface(geometry.world_vertices, frame.faces)
        return viewport.depth(*shade(geometry, frame, positions))

    return Rendering(
        color, mask, depth, lambda: shade(geometry, frame, normal_surface(snapshot))[0]
    )
