"""The renderers by name, each with what it can do. Configs are checked against this, without torch.

Other code asks for a capability, and never tests a renderer's name.
"""

from dataclasses import dataclass

from ..errors import InputError, suggestion


@dataclass(frozen=True)
class Capabilities:
    """What one renderer can do."""

    implementation: str
    """Its `Renderer` function, as ``module:name``."""
    shadings: tuple[str, ...]
    samples: tuple[int, ...] | None = None
    """The numbers of samples a pixel that it takes, or None for any."""
    rasterizes: bool = False
    """Whether its images are the rasteriser's. The rasteriser may then be called in its place, as
    the fused losses and the pose solver do."""


RENDERERS = {
    "raster": Capabilities(
        "rendopt.rendering.raster:render", ("albedo", "normals", "lit"), (1, 4, 16), True
    ),
    "redner": Capabilities(
        "rendopt.rendering.redner:render", ("albedo", "normals", "lit", "pathtraced")
    ),
}


def capabilities(renderer: str) -> Capabilities:
    if renderer not in RENDERERS:
        raise InputError(f"unknown renderer '{renderer}'; {suggestion(renderer, RENDERERS)}")
    return RENDERERS[renderer]


def unsupported(renderer: str, shading: str, samples: int) -> tuple[str, str] | None:
    """The render setting that a renderer cannot follow, and what is wrong with it."""
    able = capabilities(renderer)
    if able.samples and samples not in able.samples:
        *others, last = map(str, able.samples)
        return "samples", f"must be {', '.join(others)} or {last}, not {samples}"
    if shading not in able.shadings:
        names = [name for name, other in RENDERERS.items() if shading in other.shadings]
        return "shading", f"`{shading}` needs `renderer: {' or '.join(names)}`"
    return None
