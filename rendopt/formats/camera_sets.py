"""What the readers of camera sets share: checked access to JSON, and checked cameras."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from .. import limits
from ..errors import InputError, reading
from ..geometry.topology import Floats
from ..scene.camera import Camera
from ..scene.lens import Lens
from .images import image_size, read_mask
from .masks import MaskKind, kind_of_set
from .views import View

EXAMINED_MASKS = 9
"""So many of a set's masks, evenly spread, are read to tell which kind they are."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Begin the message of any `InputError` that is raised inside with its place in a file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


class JsonObject(dict[str, Any]):
    """A JSON object whose numbers are checked as they are read. A null counts as a missing key."""

    def __init__(self, value: Any) -> None:
        if not isinstance(value, dict):
            raise InputError(f"expected keys and values, not {value!r:.40}")
        super().__init__({key: item for key, item in value.items() if item is not None})

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a JSON file whose top level is an object."""
        with reading(path, "JSON file"):
            try:
                return cls(json.loads(path.read_bytes(), object_pairs_hook=_without_conflicts))
            except json.JSONDecodeError as error:
                raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error

    def numbers(self, key: str, *counts: int) -> Floats:
        """Return a key's finite numbers, flattened by rows. Their count must be among `counts`."""
        if key not in self:
            raise InputError(f"{key} is missing")
        try:
            flat = np.array(self[key], float).ravel()
        except (ValueError, TypeError, OverflowError):
            flat = np.zeros(0)
        if len(flat) not in counts or not np.isfinite(flat).all() or isinstance(self[key], bool):
            expected = "a finite number" if counts == (1,) else f"{counts[0]} finite numbers"
            raise InputError(f"{key} must be {expected}, not {self[key]!r:.80}")
        return flat

    def number(self, key: str, default: float | None = None) -> float:
        """Return a key's finite number. Without a default, the key is required."""
        return float(self.numbers(key, 1)[0]) if key in self or default is None else default

    def positive(self, key: str, default: float | None = None) -> float:
        """Return a key's number, which must be above 0."""
        if (value := self.number(key, default)) <= 0:
            raise InputError(f"{key} must be above 0, not {value:g}")
        return value


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise InputError(f"the key '{key}' is given twice, with different values")
    return found


def intrinsic_matrix(fx: float, fy: float, cx: float, cy: float) -> list[list[float]]:
    """Build OpenCV's K from a principal point that is measured from the image's corner.

    COLMAP and NeRF put the first pixel's centre at (0.5, 0.5), and OpenCV puts it at (0, 0).
    """
    return [[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]]


def make_lens(coefficients: Sequence[float], fisheye: bool = False) -> Lens | None:
    """Build a lens, or None for a pinhole. A fisheye distorts even if its coefficients are 0."""
    return Lens(tuple(coefficients), fisheye) if fisheye or any(coefficients) else None


def make_camera(K: Any, R: Any, t: Any, size: Sequence[float], lens: Lens | None = None) -> Camera:
    """Check a calibration and build its camera, in float64.

    Args:
        K: The (3, 3) intrinsic matrix, in OpenCV's convention.
        R: The (3, 3) rotation from the world to the camera.
        t: The (3,) translation, so that ``x_cam = R x_world + t``.
        size: The image's width and height in pixels, which must be whole numbers.
    """
    K, R, t = (torch.from_numpy(np.array(part, float)) for part in (K, R, t))
    if not all(part.isfinite().all() for part in (K, R, t)):
        raise InputError("the camera holds NaN or infinity")
    width, height = map(int, size)
    if min(width, height) < 1 or (width, height) != tuple(size):
        raise InputError(f"an image cannot be {size[0]:g}x{size[1]:g} pixels")
    limits.check_pixels(width, height)
    return Camera(K, R, t, width, height, lens=lens)


def with_masks_as(views: list[View], kind: MaskKind | None) -> list[View]:
    """Return a COLMAP or nerfstudio set's views, with their masks taken as being of one kind.

    In both programs black means "ignore", and white is the objects' outline only in some sets.

    Raises:
        InputError: No kind is given, and the masks do not show theirs.
    """
    if not (paths := [view.mask for view in views if view.mask]):
        return views
    if kind is None:
        examined = paths[:: math.ceil(len(paths) / EXAMINED_MASKS)]
        kind = kind_of_set([read_mask(path, upright=False).numpy() > 0.5 for path in examined])
    if kind is None:
        raise InputError(
            f"cannot tell what masks such as {paths[0]} mean: add `mask_kind: outline` if white is "
            "the objects, or `mask_kind: ignore` if black only marks pixels to leave out"
        )
    if kind == "outline":
        return views
    return [replace(view, mask=None, usable=view.mask) for view in views]


def check_sizes(views: list[View]) -> list[View]:
    """Return the views, after checking from the headers that each file has its camera's size."""
    for view in views:
        expected = f"{view.camera.width}x{view.camera.height}"
        for path in view.files:
            actual = "{}x{}".format(*image_size(path, upright=view.upright))
            if actual != expected:
                raise InputError(f"{path} is {actual}, but its camera is {expected}")
    return views
