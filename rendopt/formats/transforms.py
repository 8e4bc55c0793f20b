"""Reads `transforms.json`, as NeRF, instant-ngp and nerfstudio write it."""

import math
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import torch

from ..errors import InputError, warn
from ..scene import rotations
from ..scene.camera import Camera
from ..scene.lens import Lens
from .asset_paths import all_or_none, resolve_asset
from .camera_sets import JsonObject, check_sizes, intrinsic_matrix, located, make_camera, make_lens
from .colmap import MODELS
from .images import image_size
from .views import View

NERFSTUDIO_DEPTH_SCALE = 1e-3
"""nerfstudio's depth files hold millimetres, and its poses metres."""
_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".exr", ".PNG", ".JPG", ".JPEG")
_FILE_KEYS = (("file_path",), ("mask_path",), ("depth_file_path", "depth_path"))
"""The keys that may name a frame's image, its mask and its depth map."""
_OTHER_PROJECTIONS = ("latlong", "equirectangular", "orthographic", "ftheta_p0", "ftheta_p1")
"""instant-ngp's keys for projections that `Lens` lacks."""
_OPENCV = ("k1", "k2", "p1", "p2", "k3")
_FULL_OPENCV = (*_OPENCV, "k4", "k5", "k6")
_FISHEYE = ("k1", "k2", "k3", "k4")
"""The distortion coefficients of each camera model, in the order that `Lens` takes them."""


def read_transforms(file: str | Path) -> list[View]:
    """Read the frames of a `transforms.json`, or of the one in a folder, as views in its order."""
    path = Path(file, "transforms.json") if Path(file).is_dir() else Path(file)
    shared = JsonObject.read(path)
    if not isinstance(listed := shared.get("frames"), list) or not listed:
        raise InputError(f"{path}: expected a list of frames under the key 'frames'")
    frames, named_files = [], []
    for index, entry in enumerate(listed):
        with located(f"{path}: frames[{index}]"):
            frames.append(_inherit(shared, JsonObject(entry)))
            named_files.append([_file(path, frames[-1], keys) for keys in _FILE_KEYS])
    files = zip(*map(all_or_none, zip(*named_files, strict=True)), strict=True)
    views = []
    for index, (frame, (image, mask, depth)) in enumerate(zip(frames, files, strict=True)):
        with located(f"{path}: frames[{index}]"):
            camera = _camera(frame, image or mask or depth, named_files[index][0])
            default_scale = NERFSTUDIO_DEPTH_SCALE if "depth_file_path" in frame else 1.0
            scale = frame.positive("integer_depth_scale", default_scale) if depth else 1.0
        name = frame.get("file_path", str(index)).replace("\\", "/").removeprefix("./")
        view = View(camera, name, image, mask, depth, depth_scale=scale, upright=False)
        views.append(replace(view, missing_image=None if image else named_files[index][0]))
    _, named_mask, named_depth = named_files[0]
    for named, found in ((named_mask, views[0].mask), (named_depth, views[0].depth)):
        if views[0].image and named and not found:
            warn(f"{named}: no such file, nor any other of its kind; going on without them")
    return check_sizes(views)


def _inherit(shared: JsonObject, frame: JsonObject) -> JsonObject:
    """Complete a frame with the file's top-level keys.

    A frame's focal length replaces the file's, whether each is given in pixels or as an angle. A
    horizontal one replaces the file's vertical one too.
    """
    x_keys, y_keys = ({f"fl_{axis}", f"camera_angle_{axis}"} for axis in "xy")
    replaced = x_keys | y_keys if frame.keys() & x_keys else y_keys if frame.keys() & y_keys else ()
    return JsonObject({key: value for key, value in shared.items() if key not in replaced} | frame)


def _file(path: Path, frame: JsonObject, keys: tuple[str, ...]) -> Path | None:
    """Resolve the file that the first of `keys` names, with or without its suffix.

    If no such file exists, the result is the path that it would most likely have.
    """
    if (key := next((key for key in keys if key in frame), None)) is None:
        return None
    if not isinstance(name := frame[key], str):
        raise InputError(f"{key} must be a file's name, not {name!r:.40}")
    name = name.replace("\\", "/")
    if PureWindowsPath(name).anchor:  # An absolute path may have been written on another machine.
        found = filter(None, (resolve_asset(path, name + suffix) for suffix in _SUFFIXES))
    else:
        found = filter(Path.is_file, (path.parent / (name + suffix) for suffix in _SUFFIXES))
    return next(found, path.parent / (name if Path(name).suffix else f"{name}.png"))


def _camera(frame: JsonObject, any_file: Path | None, named_image: Path | None) -> Camera:
    """Build a frame's camera. Without `w` and `h`, it takes the size of `any_file`."""
    if "w" in frame and "h" in frame:
        width, height = frame.positive("w"), frame.positive("h")
    elif any_file is not None:
        width, height = image_size(any_file, upright=False)
    else:
        raise InputError(f"w and h are not given, and {named_image or 'an image'} is not there")
    fx, fy = _focal_length(frame, "x", width), _focal_length(frame, "y", height)
    if (either := fx or fy) is None:
        raise InputError("the focal length is missing: give fl_x or camera_angle_x")
    cx, cy = frame.number("cx", width / 2), frame.number("cy", height / 2)
    pose = frame.numbers("transform_matrix", 16, 12).reshape(-1, 4)
    if not np.allclose(pose[3:], [0, 0, 0, 1], atol=1e-4):
        raise InputError("the last row of transform_matrix must be 0, 0, 0, 1; is it transposed?")
    rotations.check(torch.from_numpy(pose[:3, :3]), "the 3x3 part of transform_matrix")
    # The pose goes from an OpenGL camera, with y up and z backwards, to the world.
    R = (pose[:3, :3] * [1, -1, -1]).T
    K = intrinsic_matrix(fx or either, fy or either, cx, cy)
    return make_camera(K, R, -R @ pose[:3, 3], (width, height), _lens(frame))


def _focal_length(frame: JsonObject, axis: str, pixels: float) -> float | None:
    """Return the focal length in pixels along "x" or "y", where the image has `pixels`."""
    if f"fl_{axis}" in frame:
        return frame.positive(f"fl_{axis}")
    if (key := f"camera_angle_{axis}") not in frame:
        return None
    if (angle := frame.positive(key)) >= math.pi:
        raise InputError(f"{key} is in radians, so it must be below pi, not {angle:g}")
    return pixels / 2 / math.tan(angle / 2)


def _lens(frame: JsonObject) -> Lens | None:
    declared = str(frame.get("camera_model", "OPENCV")).upper()
    model = next(filter(frame.get, _OTHER_PROJECTIONS), declared)
    if MODELS.get(model) is None:
        raise InputError(f"the camera model {model} is not supported; undistort the images first")
    given = {key: frame.number(key, 0) for key in _FULL_OPENCV}
    if "distortion_params" in frame:
        listed = frame.numbers("distortion_params", 6).tolist()
        given |= zip(("k1", "k2", "k3", "k4", "p1", "p2"), listed, strict=True)
    fisheye = "FISHEYE" in model or frame.get("is_fisheye") in (True, "true")
    # Outside FULL_OPENCV, programs disagree on whether k4 multiplies or divides.
    keys = _FISHEYE if fisheye else _FULL_OPENCV if model == "FULL_OPENCV" else _OPENCV
    if extra := [key for key, value in given.items() if value and key not in keys]:
        kind = "a fisheye" if fisheye else model
        raise InputError(f"{extra[0]} must be 0, since {kind} has only {', '.join(keys)}")
    return make_lens([given[key] for key in keys], fisheye)
