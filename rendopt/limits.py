"""How large an input may be. Each limit is checked before its memory is asked for."""

from .errors import InputError

TRIANGLES = 50_000_000
VERTICES = 3 * TRIANGLES
CONCAVE_CORNERS = 20_000
"""Of one polygon, which takes quadratic time to cut up."""
PIXELS = 160_000_000
SAMPLES = 2**32
"""Of one render, over all its views."""
YAML_BYTES = 16_000_000
YAML_DEPTH = 64
YAML_VALUES = 2_000_000
"""With every alias written out."""


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} are more than the limit of {limit:,}")


def check_mesh(vertices: int = 0, triangles: int = 0) -> None:
    check(triangles, TRIANGLES, "triangles")
    check(vertices, VERTICES, "vertices")


def check_pixels(width: int, height: int) -> None:
    check(width * height, PIXELS, f"pixels ({width}x{height})")


def check_samples(views: int, width: int, height: int, samples: int) -> None:
    check_pixels(width, height)
    what = f"samples in one render ({views} views of {width}x{height}, {samples} a pixel)"
    check(views * width * height * samples, SAMPLES, what)
