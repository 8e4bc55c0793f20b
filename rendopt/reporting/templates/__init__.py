"""Fills the templates of pages that hold all that they show."""

import base64
import io
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image, ImageSequence

from ..curves import thinned

MOST_GIF_FRAMES = 48


def write_page(path: Path, template: str, **context: Any) -> Path:
    """All text is escaped. The page appears whole or not at all."""
    text = _templates().get_template(template).render(context)
    (partial := path.with_name(f".{path.name}")).write_text(text, "utf-8", errors="replace")
    return partial.replace(path)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters["number"] = lambda x: f"{x:.3g}" if isinstance(x, int | float) else "none"
    return templates


def clipped(text: str, most: int = 120) -> str:
    return text if len(text) <= most else text[:most] + "\N{HORIZONTAL ELLIPSIS}"


def series(name: str, steps: Any, values: Any, most: int) -> dict[str, Any]:
    """A line for charts.js."""
    steps, values = thinned(steps, values, most)
    heights = [float(f"{y:.5g}") if math.isfinite(y) else None for y in values.tolist()]
    return {"name": clipped(name), "x": steps.astype(int).tolist(), "y": heights}


def embedded(paths: Sequence[Path], budget: int) -> list[str]:
    """PNG and GIF files as data URLs, of at most `budget` bytes in all before their encoding."""
    whole, sources = sum(path.stat().st_size for path in paths) <= budget, []
    for path in paths:
        if whole or path.stat().st_size <= budget // len(paths):
            sources.append(_url(path.suffix[1:], path.read_bytes()))
        else:
            with Image.open(path) as image:
                sources.append(squeezed(image, budget // len(paths)))
    return sources


def squeezed(image: Image.Image, budget: int) -> str:
    """A data URL for a JPEG, or for an animation a GIF, that is shrunk until it fits."""
    count = getattr(image, "n_frames", 1)
    stride = math.ceil(count / MOST_GIF_FRAMES)
    frames = [
        frame.convert("RGB")
        for k, frame in enumerate(ImageSequence.Iterator(image))
        if k % stride == 0
    ]
    duration, zoom = stride * image.info.get("duration", 100), 1.0
    while True:
        size = max(1, round(zoom * image.width)), max(1, round(zoom * image.height))
        first, *rest = (frame.resize(size, Image.Resampling.BILINEAR) for frame in frames)
        data = io.BytesIO()
        if rest:
            first.save(data, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
        else:
            first.save(data, "JPEG", quality=85)
        if data.tell() <= budget or size == (1, 1):
            return _url("gif" if rest else "jpeg", data.getvalue())
        zoom *= 0.9 * math.sqrt(budget / data.tell())


def _url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
