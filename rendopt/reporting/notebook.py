"""The HTML with which a notebook shows a scene, a rendering or a fit's result."""

from html import escape
from pathlib import Path

import torch
from PIL import Image

from ..rendering.protocol import Rendering
from ..rendering.render import render_through
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from .encoding import data_uri, encode
from .pictures import rgba, scaled_size, to_display

MAX_VIEWS = 4
THUMBNAIL_SIDE = 256
"""The longer side of a view in pixels. `MAX_VIEWS` of them in a row fill a notebook's width."""


def rendering_html(rendering: Rendering) -> str:
    """Show a rendering's first views in a row."""
    return image_html(rgba(rendering.color, rendering.mask))


def scene_html(scene: Scene) -> str:
    """Show thumbnails of a scene's first views, and a table of all its parameters."""
    return _captioned(repr(scene), _overview(scene, list(scene.table)))


def result_html(text: str, scene: Scene | None, folder: Path | None) -> str:
    """Show a fit's result under the caption `text`.

    Args:
        scene: The fitted scene, which is shown with a table of its leaves.
        folder: The run folder, whose final progress frame is shown if there is no scene.
    """
    if scene is not None:
        return _captioned(text, _overview(scene, list(scene.leaves)))
    assert folder is not None
    with Image.open(folder / "progress" / "final.png") as final:
        return _captioned(text, image_html(final))


def image_html(image: Image.Image | Rendering | torch.Tensor) -> str:
    """Return an <img> tag. A tensor is linear (..., H, W, 3), or premultiplied (..., H, W, 4)."""
    if isinstance(image, Rendering):
        return rendering_html(image)
    if isinstance(image, torch.Tensor):
        views = image.detach().float().cpu().reshape(-1, *image.shape[-3:])[:MAX_VIEWS]
        views = torch.nn.functional.pad(views, (0, 4 - views.shape[-1]), value=1.0)
        image = Image.fromarray(to_display(torch.cat(list(views), dim=1)))
    return f'<img src="{data_uri(encode(image))}" style="max-width:100%;vertical-align:top">'


def _captioned(text: str, html: str) -> str:
    return f"<div><code>{escape(text)}</code><br>{html}</div>"


@torch.no_grad()
def _overview(scene: Scene, parameter_names: list[str]) -> str:
    """Return thumbnails of the first views, followed by a table of the named parameters."""
    views = list(range(min(len(scene.cameras), MAX_VIEWS)))
    size = scene.width, scene.height
    viewport = Viewport.of(scene, views, *scaled_size(size, THUMBNAIL_SIDE), size)
    header = "<tr><th>parameter</th><th>shape</th><th>value</th><th></th></tr>"
    rows = "".join(_table_row(scene, name) for name in parameter_names)
    return f"{rendering_html(render_through(scene, viewport))}<table>{header}{rows}</table>"


def _table_row(scene: Scene, name: str) -> str:
    value = scene[name]
    if value.numel() <= 4:
        text = ", ".join(f"{x:.5g}" for x in value.flatten().tolist())
    else:
        text = f"{value.min():.3g} to {value.max():.3g}"
    state = "leaf" if name in scene.leaves else "bound" if name in scene.bound else ""
    cells = (name, str(tuple(value.shape)), text, state)
    return "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells) + "</tr>"


# Notebooks look for this method. It is given from here, so that the types need not know reporting.
Scene._repr_html_ = scene_html  # type: ignore[attr-defined]
Rendering._repr_html_ = rendering_html  # type: ignore[attr-defined]
