"""Reads the cameras of a COLMAP model, text or binary. Its 3D points are never read."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from scipy.spatial.transform import Rotation

from ..errors import InputError, reading
from .asset_paths import all_or_none, first_existing
from .camera_sets import check_sizes, intrinsic_matrix, located, make_camera, make_lens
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
"""COLMAP's camera models, in the order of their ids in binary files.

Each has its number of focal lengths and of distortion coefficients, or None if `Lens` lacks it.
"""
_MODEL_FOLDERS = ("", "0", "sparse", "sparse/0", "colmap/sparse/0")
_POINT_BYTES = 24
"""The size of a 2D point in `images.bin`: x and y as doubles, and the 64-bit id of a 3D point."""
_QUATERNION_TOLERANCE = 1e-2
"""How far from 1 a quaternion's length may be, so that one with rounded digits still passes."""


@dataclass
class Intrinsics:
    """An entry of `cameras.txt` or `cameras.bin`."""

    model: str
    size: Sequence[int]
    """The width and height in pixels."""
    params: Sequence[float]
    """One or two focal lengths, the principal point, and then the distortion coefficients."""

    def __post_init__(self) -> None:
        if len(self.params) != (count := sum(_param_counts(self.model))):
            raise InputError(f"{self.model} has {count} numbers, not {len(self.params)}")
        if not all(map(math.isfinite, self.params)):
            raise InputError("the camera holds NaN or infinity")


@dataclass
class RegisteredImage:
    """An entry of `images.txt` or `images.bin`."""

    name: str
    pose: Sequence[float]
    """The transform from the world to the camera: a quaternion, w first, then a translation."""
    camera_id: int
    place: str
    """Where the entry is in its file, for error messages."""

    def view(self, cameras: dict[int, Intrinsics], image: Path | None, mask: Path | None) -> View:
        """Combine the pose with its intrinsics, in OpenCV's convention, and with its files."""
        with located(self.place):
            if (intrinsics := cameras.get(self.camera_id)) is None:
                raise InputError(f"camera {self.camera_id} is not in the model")
            w, x, y, z, *t = self.pose
            norm = math.hypot(w, x, y, z)
            if not abs(norm - 1) < _QUATERNION_TOLERANCE:
                raise InputError(f"the quaternion is not a rotation: its length is {norm:g}, not 1")
            focal_count = _param_counts(intrinsics.model)[0]
            cx, cy, *distortion = intrinsics.params[focal_count:]
            K = intrinsic_matrix(intrinsics.params[0], intrinsics.params[focal_count - 1], cx, cy)
            R = Rotation.from_quat([x, y, z, w]).as_matrix()
            lens = make_lens(distortion, "FISHEYE" in intrinsics.model)
            camera = make_camera(K, R, t, intrinsics.size, lens)
        return View(camera, self.name, image, mask, upright=False)


def read_colmap(
    folder: str | Path, images: str | Path | None = None, masks: str | Path | None = None
) -> list[View]:
    """Read a model's registered images as views, sorted by name.

    Args:
        folder: The project, its `sparse` folder, or one model in that.
        images: The folder of images, if it is not the project's `images`.
        masks: The folder of masks, if it is not the project's `masks`.
    """
    cameras_file = _find_cameras(Path(folder))
    images_file = cameras_file.with_stem("images")
    cameras = dict(_records(cameras_file, "camera"))
    entries = sorted(_records(images_file, "image"), key=lambda entry: entry.name)
    if not entries:
        raise InputError(f"{images_file}: the model has no registered images")
    names = [entry.name.replace("\\", "/") for entry in entries]
    image_files = _files(cameras_file.parent, images, "images", names)
    mask_files = _files(cameras_file.parent, masks, "masks", names)
    rows = zip(entries, image_files, mask_files, strict=True)
    views = [entry.view(cameras, image, mask) for entry, image, mask in rows]
    # A model always has names. With masks and no folder of photos, it is a set of silhouettes.
    photos = _project_folder(cameras_file.parent, "images")
    if not image_files[0] and (photos or not mask_files[0]):
        missing = [(photos or Path("images")) / name for name in names]
        views = [replace(v, missing_image=path) for v, path in zip(views, missing, strict=True)]
    return check_sizes(views)


def _find_cameras(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    for model in _MODEL_FOLDERS:
        for name in ("cameras.bin", "cameras.txt"):
            if (path := folder / model / name).is_file():
                return path
    raise InputError(f"{folder}: no cameras.bin or cameras.txt here, in sparse or in sparse/0")


def _project_folder(model: Path, kind: str) -> Path | None:
    """Find the "images" or "masks" folder of the project that a model's folder belongs to."""
    parents = [model.resolve(), model.resolve().parent]
    while parents[-1].name in ("sparse", "colmap"):
        parents.append(parents[-1].parent)
    return next((parent / kind for parent in parents if (parent / kind).is_dir()), None)


def _files(model: Path, given: str | Path | None, kind: str, names: list[str]) -> list[Path | None]:
    """Find the "images" or "masks" of a model, in the `given` folder or else in the project's."""
    folder = _project_folder(model, kind) if given is None else Path(given)
    if folder is None:
        return [None] * len(names)
    paths = [folder / name for name in names]
    if kind == "masks":  # COLMAP adds ".png" to the whole name. Other programs do not.
        paths = [first_existing(Path(f"{p}.png"), p.with_suffix(".png"), p) for p in paths]
    found = all_or_none(paths)
    if given is not None and found[0] is None:
        raise InputError(f"{paths[0]}: no such file, nor any other of the model's {kind}")
    return found


def _param_counts(model: str) -> tuple[int, int, int]:
    """Count a model's focal lengths, principal point coordinates and distortion coefficients."""
    if (counts := MODELS.get(model)) is None:
        advice = "run `colmap image_undistorter`, and use the model that it writes"
        raise InputError(f"the camera model {model} is not supported; {advice}")
    return counts[0], 2, counts[1]


def _records(path: Path, kind: str) -> Iterator[Any]:
    """Yield the "camera" or "image" records of a file. A binary file begins with their number."""
    with reading(path, "COLMAP model"), path.open("rb") as stream:
        if path.suffix == ".txt":
            yield from _text_cameras(path) if kind == "camera" else _text_images(path)
            return
        (count,) = _unpack(stream, "Q")
        for row in range(count):
            with located(f"{kind} {row + 1} of {count}"):
                yield _binary_camera(stream) if kind == "camera" else _binary_image(stream)


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield "path:number" and the text of each line that is neither empty nor a comment."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        for number, line in enumerate(map(str.strip, stream), 1):
            if line and not line.startswith("#"):
                yield f"{path}:{number}", line


def _text_cameras(path: Path) -> Iterator[tuple[int, Intrinsics]]:
    for place, line in _lines(path):
        try:
            words = line.split()
            camera_id, width, height = (int(words[k]) for k in (0, 2, 3))
            params = list(map(float, words[4:]))
        except (ValueError, IndexError):
            raise InputError(f"{place}: expected CAMERA_ID MODEL WIDTH HEIGHT PARAMS") from None
        with located(place):
            yield camera_id, Intrinsics(words[1], (width, height), params)


def _text_images(path: Path) -> Iterator[RegisteredImage]:
    points_due = False
    for place, line in _lines(path):
        # The line of 2D points that follows each image may be empty or, if typed in, left out.
        if points_due and re.fullmatch(r"[-+.\deE\s]+", line) and len(line.split()) % 3 == 0:
            points_due = False
            continue
        words = line.split(None, 9)  # The name comes last, and may hold spaces.
        try:
            yield RegisteredImage(words[9], list(map(float, words[1:8])), int(words[8]), place)
        except (ValueError, IndexError):
            columns = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
            raise InputError(f"{place}: expected {columns}") from None
        points_due = True


def _unpack(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    """Read little-endian values, given their layout in the notation of `struct`."""
    try:
        return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))
    except struct.error:
        raise InputError("the file is cut short") from None


def _binary_camera(stream: BinaryIO) -> tuple[int, Intrinsics]:
    camera_id, model_id, *size = _unpack(stream, "IIQQ")
    if model_id >= len(MODELS):
        raise InputError(f"there is no camera model {model_id}; is this COLMAP's file?")
    model = list(MODELS)[model_id]
    return camera_id, Intrinsics(model, size, _unpack(stream, f"{sum(_param_counts(model))}d"))


def _binary_image(stream: BinaryIO) -> RegisteredImage:
    _, *pose, camera_id = _unpack(stream, "I7dI")
    name = b"".join(iter(lambda: _unpack(stream, "c")[0], b"\0")).decode(errors="surrogateescape")
    points_size = _unpack(stream, "Q")[0] * _POINT_BYTES
    if stream.tell() + points_size > Path(stream.name).stat().st_size:
        raise InputError("the file is cut short")
    stream.seek(points_size, 1)
    return RegisteredImage(name, pose, camera_id, f"{stream.name}: image '{name}'")
