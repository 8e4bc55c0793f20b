"""`render` and `rasterize`: a scene's images, and its samples for shading in torch."""

from pkgutil import resolve_name

from .. import limits
from ..errors import InputError
from ..scene.lights import check_lights
from ..scene.scene import Scene
from .capabilities import capabilities, unsupported
from .protocol import Renderer, Rendering
from .raster.fragments import Fragments
from .raster.visibility import Geometry, rasterize_geometry
from .viewport import Viewport, Views


def render(
    scene: Scene, *, views: Views = None, width: int | None = None, height: int | None = None
) -> Rendering:
    """Render a scene with its own settings. Gradients reach every tensor that is bound to it.

    Args:
        views: Which cameras to use. By default, all. Smaller ones are padded with zeros.
        width: Resample the same field of view to this many columns.
        height: And to this many rows. Given only one, the other keeps the aspect ratio.
    """
    return render_through(scene, Viewport.of(scene, views, width, height))


def render_through(scene: Scene, viewport: Viewport) -> Rendering:
    """As `render`, through the cameras of a viewport."""
    settings = scene.settings
    check_lights(settings.shading, {name: type(light) for name, light in scene.lights.items()})
    _check(viewport, settings.renderer, settings.shading, settings.samples)
    renderer: Renderer = resolve_name(capabilities(settings.renderer).implementation)
    rendering = renderer(scene, viewport)
    if viewport.resampling is None:
        return rendering
    resample = viewport.resampling
    images = resample(rendering.color), resample(rendering.mask)
    return Rendering(
        *images, lambda: resample(rendering.premultiplied_depth), lambda: resample(rendering.normal)
    )


def rasterize(
    scene: Scene, *, views: Views = None, width: int | None = None, height: int | None = None
) -> Fragments:
    """Find the surface at every sample, to shade it in torch. The arguments are `render`'s."""
    return rasterize_through(scene, Viewport.of(scene, views, width, height))


def rasterize_through(scene: Scene, viewport: Viewport) -> Fragments:
    """As `rasterize`, through the cameras of a viewport."""
    _check(viewport, "raster", "albedo", scene.settings.samples)
    geometry = Geometry(scene, viewport)
    return Fragments(scene.copy(), viewport, geometry, rasterize_geometry(geometry))


def _check(viewport: Viewport, renderer: str, shading: str, samples: int) -> None:
    if problem := unsupported(renderer, shading, samples):
        raise InputError(" ".join(problem))
    limits.check_samples(len(viewport.poses), viewport.width, viewport.height, samples)
