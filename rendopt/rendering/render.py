"""Turns scenes into images."""

from .. import limits
from ..errors import InputError, suggestion
from ..names import check_lights
from ..scene.scene import Scene
from .lighting import Gloss, illuminate
from .protocol import Renderer, Rendering
from .raster import Fragments, Rasteriser
from .redner import Redner
from .viewport import Viewport

__all__ = [
    "Fragments",
    "Gloss",
    "Rendering",
    "Viewport",
    "illuminate",
    "rasteriser_of",
    "rasterize",
    "rasterize_through",
    "render",
    "render_through",
]

RENDERERS: dict[str, type[Renderer]] = {"raster": Rasteriser, "redner": Redner}


def render(
    scene: Scene,
    *,
    views: list[int] | None = None,
    width: int | None = None,
    height: int | None = None,
) -> Rendering:
    """Render a scene with its own settings. Gradients reach every tensor that is bound to it.

    Args:
        views: Which cameras to use. By default, all. Smaller ones are padded with zeros.
        width: Resample the same field of view to this many columns.
        height: And to this many rows. Given only one, the other keeps the aspect ratio.
    """
    return render_through(scene, Viewport.of(scene, views, width, height))


def render_through(scene: Scene, viewport: Viewport) -> Rendering:
    check_lights(scene.settings.shading, {name: light.type for name, light in scene.lights.items()})
    limits.check_samples(
        len(viewport.poses), viewport.width, viewport.height, scene.settings.samples
    )
    rendering = _renderer_of(scene).render(scene, viewport)
    if (film := viewport.film) is None:
        return rendering
    return Rendering(
        film(rendering.color),
        film(rendering.mask),
        lambda: film(rendering.premultiplied_depth),
        lambda: film(rendering.normal),
    )


def rasterize(
    scene: Scene,
    *,
    views: list[int] | None = None,
    width: int | None = None,
    height: int | None = None,
) -> Fragments:
    """Find the surface at every sample, to shade it in torch. The arguments are `render`'s."""
    return rasterize_through(scene, Viewport.of(scene, views, width, height))


def rasterize_through(scene: Scene, viewport: Viewport) -> Fragments:
    limits.check_samples(
        len(viewport.poses), viewport.width, viewport.height, scene.settings.samples
    )
    return rasteriser_of(scene).fragments(scene, viewport)


def rasteriser_of(scene: Scene) -> Rasteriser:
    rasteriser: Rasteriser = scene.cache.setdefault("raster", Rasteriser())
    return rasteriser


def _renderer_of(scene: Scene) -> Renderer:
    """The scene's renderer, made on first use."""
    name = scene.settings.renderer
    if name not in RENDERERS:
        raise InputError(f"unknown renderer '{name}'; {suggestion(name, RENDERERS)}")
    if name not in scene.cache:
        scene.cache[name] = RENDERERS[name]()
    renderer: Renderer = scene.cache[name]
    return renderer
