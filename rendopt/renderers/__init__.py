"""Turns scenes into images."""

from ..errors import InputError, suggestion
from ..scene import Scene
from .protocol import Renderer, Rendering, Viewport
from .raster import Rasteriser

__all__ = ["Renderer", "Rendering", "render"]

RENDERERS: dict[str, type[Renderer]] = {"raster": Rasteriser}


def render(
    scene: Scene,
    *,
    views: list[int] | None = None,
    width: int | None = None,
    height: int | None = None,
) -> Rendering:
    """Render a scene with its own settings. Gradients reach every tensor that is bound to it.

    Args:
        views: Which cameras to use. By default, all.
        width: Resample the same field of view to this many columns.
        height: And to this many rows. Given only one, the other keeps the aspect ratio.
    """
    name = scene.settings.renderer
    if name not in RENDERERS:
        raise InputError(f"unknown renderer '{name}'; {suggestion(name, RENDERERS)}")
    if name not in scene.cache:
        scene.cache[name] = RENDERERS[name]()
    renderer: Renderer = scene.cache[name]
    return renderer.render(scene, Viewport.of(scene, views, width, height))
