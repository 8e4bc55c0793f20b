"""Reads the cameras of a COLMAP model, text or binary."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from scipy.spatial.transform import Rotation

from ..errors import InputError, reading
from ..scene.camera import Camera
from .camera_sets import CORNER_TO_CENTRE, all_or_none, at, check_sizes, make_camera, make_lens
from .views import View

MODELS: dict[str, tuple[int, int] | None] = {
    "SIMPLE_PINHOLE": (1, 0),
    "PINHOLE": (2, 0),
    "SIMPLE_RADIAL": (1, 1),
    "RADIAL": (1, 2),
    "OPENCV": (2, 4),
    "OPENCV_FISHEYE": (2, 4),
    "FULL_OPENCV": (2, 8),
    "FOV": None,
    "SIMPLE_RADIAL_FISHEYE": (1, 1),
    "RADIAL_FISHEYE": (1, 2),
    "THIN_PRISM_FISHEYE": None,
    "RAD_TAN_THIN_PRISM_FISHEYE": None,
    "SIMPLE_DIVISION": None,
    "DIVISION": None,
    "SIMPLE_FISHEYE": (1, 0),
    "FISHEYE": (2, 0),
    "EUCM": None,
    "EQUIRECTANGULAR": None,
}
"""In the order of their ids: how many focal lengths and coefficients, if `Lens` has the model."""
_PLACES = ("", "0", "sparse", "sparse/0", "colmap/sparse/0")
_POINT_BYTES = 24


@dataclass
class Intrinsics:
    model: str
    size: Sequence[int]
    values: Sequence[float]


@dataclass
class Shot:
    name: str
    pose: Sequence[float]
    """A quaternion, w first, and a translation: from the world to the camera."""
    camera: int
    place: str


def read_colmap(
    folder: str | Path, images: str | Path | None = None, masks: str | Path | None = None
) -> list[View]:
    """The registered images, sorted by name.

    Args:
        folder: The project, its `sparse` folder, or one model in that.
        images: The folder of pictures, if it is not the project's `images`.
        masks: The folder of masks, if it is not the project's `masks`.
    """
    cameras_file, shots_file = _find_model(Path(folder))
    binary = cameras_file.suffix == ".bin"
    with reading(cameras_file, "COLMAP model"):
        cameras = dict((_binary_cameras if binary else _text_cameras)(cameras_file))
    with reading(shots_file, "COLMAP model"):
        shots = sorted((_binary_shots if binary else _text_shots)(shots_file), key=lambda s: s.name)
        if not shots:
            raise InputError("the model has no registered images")
    names = [shot.name.replace("\\", "/") for shot in shots]
    pictures = _files(cameras_file.parent, images, "images", names)
    covers = _files(cameras_file.parent, masks, "masks", names)
    return check_sizes(
        [
            View(_camera(shot, cameras), shot.name, picture, cover, upright=False)
            for shot, picture, cover in zip(shots, pictures, covers, strict=True)
        ]
    )


def _find_model(folder: Path) -> tuple[Path, Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    for place in _PLACES:
        for suffix in (".bin", ".txt"):
            if (cameras := folder / place / f"cameras{suffix}").is_file():
                return cameras, cameras.with_stem("images")
    raise InputError(f"{folder}: no cameras.bin or cameras.txt here, in sparse or in sparse/0")


def _files(model: Path, given: str | Path | None, kind: str, names: list[str]) -> list[Path | None]:
    places = [model.resolve(), model.resolve().parent]
    while places[-1].name in ("sparse", "colmap"):
        places.append(places[-1].parent)
    usual = next((place / kind for place in places if (place / kind).is_dir()), None)
    if (folder := usual if given is None else Path(given)) is None:
        return [None] * len(names)
    paths = [folder / name for name in names]
    if kind == "masks":  # COLMAP adds ".png" to the whole name. Other programs do not.
        options = ([Path(f"{path}.png"), path.with_suffix(".png"), path] for path in paths)
        paths = [next(filter(Path.is_file, own), own[0]) for own in options]
    found = all_or_none(paths)
    if given is not None and found[0] is None:
        raise InputError(f"{paths[0]}: no such file, nor any other of the model's {kind}")
    return found


def _shape(model: str) -> tuple[int, int]:
    if (shape := MODELS.get(model)) is None:
        advice = "run `colmap image_undistorter`, and use the model that it writes"
        raise InputError(f"the camera model {model} is not supported; {advice}")
    return shape


def _camera(shot: Shot, cameras: dict[int, Intrinsics]) -> Camera:
    with at(shot.place):
        if (own := cameras.get(shot.camera)) is None:
            raise InputError(f"camera {shot.camera} is not in the model")
        w, x, y, z = shot.pose[:4]
        if not abs((length := math.hypot(w, x, y, z)) - 1) < 1e-2:
            raise InputError(f"the quaternion is not a rotation: its length is {length:g}, not 1")
        focals = _shape(own.model)[0]
        cx, cy = (value + CORNER_TO_CENTRE for value in own.values[focals : focals + 2])
        matrix = [[own.values[0], 0, cx], [0, own.values[focals - 1], cy], [0, 0, 1]]
        lens = make_lens(own.values[focals + 2 :], "FISHEYE" in own.model)
        rotation = Rotation.from_quat([x, y, z, w]).as_matrix()
        return make_camera(matrix, rotation, shot.pose[4:], own.size, lens)


def _checked(own: Intrinsics) -> Intrinsics:
    if len(own.values) != (count := sum(_shape(own.model)) + 2):
        raise InputError(f"{own.model} has {count} numbers, not {len(own.values)}")
    if not all(map(math.isfinite, own.values)):
        raise InputError("the camera holds NaN or infinity")
    return own


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        for number, line in enumerate(map(str.strip, stream), 1):
            if line and not line.startswith("#"):
                yield f"{path}:{number}", line


def _text_cameras(path: Path) -> Iterator[tuple[int, Intrinsics]]:
    for place, line in _lines(path):
        try:
            key, model, width, height, *rest = line.split()
            index, own = int(key), Intrinsics(model, (int(width), int(height)), [*map(float, rest)])
        except ValueError:
            raise InputError(f"{place}: expected CAMERA_ID MODEL WIDTH HEIGHT PARAMS") from None
        with at(place):
            yield index, _checked(own)


def _text_shots(path: Path) -> Iterator[Shot]:
    points_due = False
    for place, line in _lines(path):
        # The line of points that follows each image may be empty or, if typed in, left out.
        if points_due and re.fullmatch(r"[-+.\deE\s]+", line) and len(line.split()) % 3 == 0:
            points_due = False
            continue
        try:
            _, *pose, camera, name = words = line.split(None, 9)
            shot, points_due = Shot(name, [*map(float, pose)], int(camera), place), True
        except ValueError:
            words = []
        if len(words) != 10:
            raise InputError(f"{place}: expected IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
        yield shot


def _unpack(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    if len(data := stream.read(size := struct.calcsize(f"<{layout}"))) < size:
        raise InputError("the file is cut short")
    return struct.unpack(f"<{layout}", data)


def _binary_cameras(path: Path) -> Iterator[tuple[int, Intrinsics]]:
    with path.open("rb") as stream:
        for row in range(count := _unpack(stream, "Q")[0]):
            with at(f"camera {row + 1} of {count}"):
                key, index, *size = _unpack(stream, "IIQQ")
                if index >= len(MODELS):
                    raise InputError(f"there is no camera model {index}; is this COLMAP's file?")
                values = _unpack(stream, f"{sum(_shape(model := list(MODELS)[index])) + 2}d")
                yield key, _checked(Intrinsics(model, size, values))


def _binary_shots(path: Path) -> Iterator[Shot]:
    with path.open("rb") as stream:
        end = path.stat().st_size
        for row in range(count := _unpack(stream, "Q")[0]):
            with at(f"image {row + 1} of {count}"):
                _, *pose, camera = _unpack(stream, "I7dI")
                letters = b"".join(iter(lambda: _unpack(stream, "c")[0], b"\0"))
                if (skip := _unpack(stream, "Q")[0] * _POINT_BYTES) > end - stream.tell():
                    raise InputError("the file is cut short")
            stream.seek(skip, 1)
            name = letters.decode(errors="surrogateescape")
            yield Shot(name, pose, camera, f"{path}: image '{name}'")
