"""HTML for notebooks: pictures, a loss curve, and a table of parameters."""

import base64
import io
import math
from html import escape
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .. import names
from ..optim.records import Outcome
from ..rendering.protocol import Rendering
from ..rendering.render import render_through
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from .pictures import shown
from .window import fitted

MOST_VIEWS = 4
THUMBNAIL = 256


@torch.no_grad()
def as_html(thing: Any) -> str:
    """For a `Scene`, a `Rendering` or a `Result`."""
    if isinstance(thing, Rendering):
        return picture(thing)
    scene: Scene | None = thing.scene if isinstance(thing, Outcome) else thing  # type: ignore[attr-defined]
    if scene is None:
        with Image.open(thing.out / "progress" / "final.png") as final:
            return f"<div><code>{escape(repr(thing))}</code><br>{picture(final)}</div>"
    views = list(range(min(len(scene.cameras), MOST_VIEWS)))
    size = fitted((scene.width, scene.height), THUMBNAIL)
    small = render_through(scene, Viewport.of(scene, views, *size, (scene.width, scene.height)))
    listed = (
        list(scene.leaves) if isinstance(thing, Outcome) else names.parameter_names(scene.owners)
    )
    return (
        f"<div><code>{escape(repr(thing))}</code><br>{picture(small)}{_table(scene, listed)}</div>"
    )


def picture(image: Any) -> str:
    """A PIL image, a `Rendering`, or a linear (..., H, W, 3) tensor, with views in a row."""
    if isinstance(image, Rendering):
        image = torch.cat([image.color, image.mask[..., None]], dim=-1)
    if isinstance(image, Tensor):
        views = image.detach().float().cpu().reshape(-1, *image.shape[-3:])[:MOST_VIEWS]
        rgba = torch.nn.functional.pad(views, (0, 4 - views.shape[-1]), value=1.0)
        image = Image.fromarray(shown(torch.cat(list(rgba), dim=1)))
    image.save(data := io.BytesIO(), "PNG", compress_level=1)
    source = base64.b64encode(data.getvalue()).decode()
    return f'<img src="data:image/png;base64,{source}" style="max-width:100%;vertical-align:top">'


def curve(points: list[tuple[int, float]]) -> str:
    """Loss against step, on a log scale if it is never negative."""
    losses = [loss for _, loss in points]
    floor = min((loss for loss in losses if loss > 0), default=1.0)
    heights = losses if min(losses) < 0 else [math.log(max(loss, floor)) for loss in losses]
    low, span, last = min(heights), (max(heights) - min(heights)) or 1, max(points[-1][0], 1)
    path = " ".join(
        f"{70 + 280 * step / last:.1f},{150 - 140 * (height - low) / span:.1f}"
        for (step, _), height in zip(points, heights, strict=True)
    )
    return (
        '<svg width="360" height="175" font-size="11" fill="currentColor" text-anchor="end">'
        '<path d="M70 10V150H350" fill="none" stroke="currentColor" opacity="0.4"/>'
        f'<polyline points="{path}" fill="none" stroke="#3f78d0" stroke-width="2"/>'
        f'<text x="64" y="16">{max(losses):.2g}</text><text x="64" y="152">{min(losses):.2g}</text>'
        f'<text x="350" y="167">step {points[-1][0]}</text></svg>'
    )


def _table(scene: Scene, listed: list[str]) -> str:
    rows = []
    for name in listed:
        value = scene[name]
        if value.numel() <= 4:
            text = ", ".join(f"{x:.5g}" for x in value.flatten().tolist())
        else:
            text = f"{value.min():.3g} to {value.max():.3g}"
        state = "leaf" if name in scene.leaves else "bound" if name in scene.bound else ""
        cells = (name, str(tuple(value.shape)), text, state)
        rows.append("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells) + "</tr>")
    header = "<tr><th>parameter</th><th>shape</th><th>value</th><th></th></tr>"
    return f"<table>{header}{''.join(rows)}</table>"
