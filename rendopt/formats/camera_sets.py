"""What the readers of camera sets share: JSON, places in messages, cameras and their files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import limits
from ..errors import InputError, reading
from ..geometry.topology import Floats
from ..scene.camera import Camera
from ..scene.lens import Lens
from .images import image_size
from .views import View

CORNER_TO_CENTRE = -0.5
"""Added to a principal point that is measured from the image's corner."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Begin the message of any `InputError` with the place."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path, "JSON file"):
        try:
            return mapping(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise InputError(f"the key '{key}' is given twice, with different values")
    return found


def mapping(value: Any) -> dict[str, Any]:
    """The keys that have a value."""
    if not isinstance(value, dict):
        raise InputError(f"expected keys and values, not {value!r:.40}")
    return {key: item for key, item in value.items() if item is not None}


def numbers(entry: dict[str, Any], key: str, *counts: int) -> Floats:
    """A key's finite numbers, row after row, of which there must be one of `counts`."""
    if key not in entry:
        raise InputError(f"{key} is missing")
    try:
        values = np.array(entry[key], float).ravel()
    except (ValueError, TypeError, OverflowError):
        values = np.zeros(0)
    if len(values) not in counts or not np.isfinite(values).all() or isinstance(entry[key], bool):
        expected = "a finite number" if counts == (1,) else f"{counts[0]} finite numbers"
        raise InputError(f"{key} must be {expected}, not {entry[key]!r:.80}")
    return values


def number(entry: dict[str, Any], key: str, default: float | None = None) -> float:
    return default if key not in entry and default is not None else float(numbers(entry, key, 1)[0])


def positive(entry: dict[str, Any], key: str, default: float | None = None) -> float:
    if (value := number(entry, key, default)) <= 0:
        raise InputError(f"{key} must be above 0, not {value:g}")
    return value


def make_lens(coefficients: Sequence[float], fisheye: bool = False) -> Lens | None:
    """A fisheye bends rays even when its numbers are all 0."""
    return Lens(tuple(coefficients), fisheye) if fisheye or any(coefficients) else None


def make_camera(
    matrix: Any, rotation: Any, translation: Any, size: Sequence[float], lens: Lens | None = None
) -> Camera:
    tensors = [torch.from_numpy(np.array(part, float)) for part in (matrix, rotation, translation)]
    if not all(part.isfinite().all() for part in tensors):
        raise InputError("the camera holds NaN or infinity")
    width, height = map(int, size)
    if min(width, height) < 1 or (width, height) != tuple(size):
        raise InputError(f"an image cannot be {size[0]:g}x{size[1]:g} pixels")
    limits.check_pixels(width, height)
    return Camera(tensors[0], tensors[1], tensors[2], width, height, lens=lens)


def all_or_none(paths: Sequence[Path | None]) -> list[Path | None]:
    """The files of one kind in a set, or nothing for each if not one of them is there."""
    named = [path for path in paths if path is not None]
    missing = [path for path in named if not path.is_file()]
    if len(missing) == len(named):
        return [None] * len(paths)
    if missing:
        there = len(named) - len(missing)
        raise InputError(f"{missing[0]}: no such file, though {there} others of its set are there")
    return list(paths)


def check_sizes(views: list[View]) -> list[View]:
    for view in views:
        own = view.camera.width, view.camera.height
        for path in view.files:
            if (size := image_size(path, upright=view.upright)) != own:
                sizes = ("{}x{}".format(*pair) for pair in (size, own))
                raise InputError("{} is {}, but its camera is {}".format(path, *sizes))
    return views
