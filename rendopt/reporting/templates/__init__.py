"""Renders the Jinja templates of self-contained HTML pages, which load no other file."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from ..curves import downsample
from ..files import atomically

_JINJA = Environment(loader=FileSystemLoader(__path__), autoescape=True, trim_blocks=True)
_JINJA.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_JINJA.filters["number"] = lambda x: f"{x:.3g}" if isinstance(x, int | float) else "none"


def write_page(path: Path, template: str, **context: Any) -> Path:
    """Render a template, with all text escaped, and write it atomically to the returned `path`.

    The page takes its title from the folder that holds it.
    """
    html = _JINJA.get_template(template).render(context, name=path.parent.resolve().name)
    with atomically(path) as file:
        file.write(html.encode(errors="replace"))
    return path


def truncate(text: str, max_length: int = 120) -> str:
    """Cut text that is too long for a page, and end it with an ellipsis."""
    return text if len(text) <= max_length else text[:max_length] + "\N{HORIZONTAL ELLIPSIS}"


def chart_series(name: str, steps: Any, values: Any, max_points: int) -> dict[str, Any]:
    """Return one curve in the form that charts.js draws: downsampled, and with None for NaN."""
    steps, values = downsample(steps, values, max_points)
    rounded = [float(f"{y:.5g}") if math.isfinite(y) else None for y in values.tolist()]
    return {"name": truncate(name), "x": steps.astype(int).tolist(), "y": rounded}
