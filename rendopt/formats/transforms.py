"""Reads `transforms.json`, as NeRF, instant-ngp and nerfstudio write it."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..scene import rotations
from ..scene.camera import Camera
from ..scene.lens import Lens
from .asset_paths import find_beside
from .camera_sets import (
    CORNER_TO_CENTRE,
    all_or_none,
    at,
    check_sizes,
    make_camera,
    make_lens,
    mapping,
    number,
    numbers,
    positive,
    read_json,
)
from .colmap import MODELS
from .images import image_size
from .views import View

NERFSTUDIO_DEPTH_SCALE = 1e-3
_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".exr", ".PNG", ".JPG", ".JPEG")
_FILES = (("file_path",), ("mask_path",), ("depth_file_path", "depth_path"))
_OTHER_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p0", "ftheta_p1")
"""instant-ngp's keys for projections that `Lens` lacks."""


def read_transforms(file: str | Path) -> list[View]:
    """The frames, in the file's order. An image's alpha is its mask, unless it has a file."""
    path = Path(file)
    shared = read_json(path := path / "transforms.json" if path.is_dir() else path)
    if not isinstance(listed := shared.get("frames"), list) or not listed:
        raise InputError(f"{path}: expected a list of frames under the key 'frames'")
    frames, files = [], []
    for index, own in enumerate(listed):
        with at(f"{path}: frames[{index}]"):
            frames.append(_merged(shared, mapping(own)))
            files.append([_file(path, frames[-1], keys) for keys in _FILES])
    found = zip(*map(all_or_none, zip(*files, strict=True)), strict=True)
    views = []
    for index, (frame, (image, mask, depth)) in enumerate(zip(frames, found, strict=True)):
        with at(f"{path}: frames[{index}]"):
            camera = _camera(frame, image or mask or depth, files[index][0])
            usual = NERFSTUDIO_DEPTH_SCALE if "depth_file_path" in frame else 1.0
            scale = positive(frame, "integer_depth_scale", usual) if depth else 1.0
        name = frame.get("file_path", str(index)).replace("\\", "/").removeprefix("./")
        views.append(View(camera, name, image, mask, depth, depth_scale=scale, upright=False))
    return check_sizes(views)


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A frame's own focal length replaces the file's, in whichever way each is given."""
    across, down = ({f"fl_{axis}", f"camera_angle_{axis}"} for axis in "xy")
    replaced = across | down if own.keys() & across else down if own.keys() & down else set()
    return {key: value for key, value in shared.items() if key not in replaced} | own


def _file(path: Path, frame: dict[str, Any], keys: tuple[str, ...]) -> Path | None:
    if (key := next((key for key in keys if key in frame), None)) is None:
        return None
    if not isinstance(name := frame[key], str):
        raise InputError(f"{key} must be a file's name, not {name!r:.40}")
    name = name.replace("\\", "/")
    names = [name + suffix for suffix in _SUFFIXES]
    if PureWindowsPath(name).anchor:  # It may have been written on another machine.
        found = filter(None, (find_beside(path, option) for option in names))
    else:
        found = filter(Path.is_file, (path.parent / option for option in names))
    return next(found, path.parent / (name if Path(name).suffix else f"{name}.png"))


def _camera(frame: dict[str, Any], picture: Path | None, named: Path | None) -> Camera:
    if "w" in frame and "h" in frame:
        width, height = positive(frame, "w"), positive(frame, "h")
    elif picture is not None:
        width, height = image_size(picture, upright=False)
    else:
        raise InputError(f"w and h are not given, and {named or 'an image'} is not there")
    fx, fy = _focal(frame, "x", width), _focal(frame, "y", height)
    if fx is None and fy is None:
        raise InputError("the focal length is missing: give fl_x or camera_angle_x")
    cx = number(frame, "cx", width / 2) + CORNER_TO_CENTRE
    cy = number(frame, "cy", height / 2) + CORNER_TO_CENTRE
    matrix = [[fx or fy, 0, cx], [0, fy or fx, cy], [0, 0, 1]]
    pose = numbers(frame, "transform_matrix", 16, 12).reshape(-1, 4)
    if not np.allclose(pose[3:], [0, 0, 0, 1], atol=1e-4):
        raise InputError("the last row of transform_matrix must be 0, 0, 0, 1; is it transposed?")
    rotations.check(torch.from_numpy(pose[:3, :3]), "the 3x3 part of transform_matrix")
    # The matrix goes from a camera with y up and z backwards to the world.
    rotation = (pose[:3, :3] * [1, -1, -1]).T
    return make_camera(matrix, rotation, -rotation @ pose[:3, 3], (width, height), _lens(frame))


def _focal(frame: dict[str, Any], axis: str, pixels: float) -> float | None:
    if f"fl_{axis}" in frame:
        return positive(frame, f"fl_{axis}")
    if (key := f"camera_angle_{axis}") not in frame:
        return None
    if (angle := positive(frame, key)) >= math.pi:
        raise InputError(f"{key} is in radians, so it must be below pi, not {angle:g}")
    return pixels / 2 / math.tan(angle / 2)


def _lens(frame: dict[str, Any]) -> Lens | None:
    model = next(filter(frame.get, _OTHER_LENSES), str(frame.get("camera_model", "OPENCV")).upper())
    if MODELS.get(model) is None:
        raise InputError(f"the camera model {model} is not supported; undistort the images first")
    given = {key: number(frame, key, 0) for key in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")}
    if "distortion_params" in frame:
        listed = numbers(frame, "distortion_params", 6).tolist()
        given |= zip(("k1", "k2", "k3", "k4", "p1", "p2"), listed, strict=True)
    fisheye = "FISHEYE" in model or frame.get("is_fisheye") in (True, "true")
    # Outside FULL_OPENCV, programs disagree on whether k4 multiplies or divides.
    keys = (
        ["k1", "k2", "k3", "k4"] if fisheye else list(given)[: 8 if model == "FULL_OPENCV" else 5]
    )
    if extra := [key for key, value in given.items() if value and key not in keys]:
        kind = "a fisheye" if fisheye else model
        raise InputError(f"{extra[0]} must be 0, since {kind} has only {', '.join(keys)}")
    return make_lens([given[key] for key in keys], fisheye)
