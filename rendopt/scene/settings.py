"""How a scene is rendered."""

from dataclasses import dataclass

from ..errors import InputError, suggestion

SHADINGS = ("albedo", "normals", "lit", "pathtraced")


@dataclass(frozen=True)
class RenderSettings:
    """The config's `render` section, and its seed."""

    renderer: str = "raster"
    shading: str = "albedo"
    samples: int = 4
    """How many samples each pixel has."""
    mip_bias: float = 0.0
    """Added to the rasteriser's mip level: -1 makes textures twice as sharp."""
    bounces: int = 1
    """For path tracing: 1 is direct light with shadows."""
    seed: int = 0
    """Picks the noise of a renderer that samples."""

    def __post_init__(self) -> None:
        if self.shading not in SHADINGS:
            hint = suggestion(self.shading, SHADINGS)
            raise InputError(f"unknown shading '{self.shading}'; {hint}")
