"""Reads the scenes of BOP data sets, and writes poses in the CSV format of BOP's evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..errors import InputError
from .asset_paths import first_existing
from .camera_sets import JsonObject, check_sizes, located, make_camera
from .images import image_size
from .views import View

_SUFFIXES = (".png", ".jpg", ".tif", ".jpeg", ".tiff")


@dataclass(frozen=True)
class BopResult:
    """One estimated pose: a row of BOP's results file, with the fields named as its columns."""

    scene_id: int
    im_id: int
    obj_id: int
    score: float
    R: Tensor
    """The (3, 3) rotation from the model to the camera."""
    t: Tensor
    """The (3,) translation from the model to the camera, in millimetres."""
    time: float = -1.0
    """The seconds spent on the whole image, so the same in all of its rows, or -1 if unknown."""


def write_results(path: str | Path, rows: Iterable[BopResult]) -> None:
    """Write poses as the CSV file that BOP's toolkit evaluates. Rotations are listed by rows."""
    lines = ["scene_id,im_id,obj_id,score,R,t,time\n"]
    for row in rows:
        ids = f"{row.scene_id},{row.im_id},{row.obj_id}"
        R, t = (" ".join(f"{x:.9g}" for x in part.flatten().tolist()) for part in (row.R, row.t))
        lines.append(f"{ids},{row.score:.9g},{R},{t},{row.time:.9g}\n")
    Path(path).write_text("".join(lines), encoding="utf-8", newline="\n")


def read_bop(
    folder: str | Path, objects: Mapping[str, int], images: Sequence[int] | None = None
) -> list[View]:
    """Read one scene's views, in millimetres. The ground-truth poses of objects are never read.

    If the scene gives camera extrinsics (`cam_R_w2c`), all its images show one static scene.
    Otherwise each image is a frame of its own, whose world is the camera's frame.

    Args:
        folder: The scene's folder, which holds `scene_camera.json`.
        objects: The BOP obj_id for each name. Names that share one take its instances in order.
        images: The ids of the images to take, in this order. By default all, from the lowest.
    """
    folder = Path(folder)
    path = folder / "scene_camera.json"
    cameras = _by_image_id(path)
    ids = sorted(cameras) if images is None else list(images)
    if not ids or not cameras:
        raise InputError(f"{path}: no images to read")
    if unknown := [im_id for im_id in ids if im_id not in cameras]:
        extent = f"{min(cameras)} to {max(cameras)}"
        raise InputError(f"{path}: no image {unknown[0]}; ids go from {extent}")
    colors = _image_files(folder / ("rgb" if (folder / "rgb").is_dir() else "gray"), ids)
    depths = _image_files(folder / "depth", ids)
    object_masks = _mask_files(folder, objects, ids)
    static = any(isinstance(entry, dict) and entry.get("cam_R_w2c") for entry in cameras.values())
    scene_id = int(name) if (name := folder.resolve().name).isdecimal() else 0
    views = []
    for im_id, image, depth, masks in zip(ids, colors, depths, object_masks, strict=True):
        any_file = image or depth or next(iter(masks.values()), None)
        size = image_size(any_file) if any_file else _sensor_size(folder)
        with located(f"{path}: image {im_id}"):
            entry = JsonObject(cameras[im_id])
            R = entry.numbers("cam_R_w2c", 9).reshape(3, 3) if static else np.eye(3)
            t = entry.numbers("cam_t_w2c", 3) if static else np.zeros(3)
            camera = make_camera(entry.numbers("cam_K", 9).reshape(3, 3), R, t, size)
            scale = entry.positive("depth_scale") if depth else 1.0
        view = View(camera, f"{im_id:06d}", image, depth=depth, depth_scale=scale, masks=masks)
        if not any_file:
            view = replace(view, missing_image=folder / "rgb" / f"{im_id:06d}.png")
        views.append(replace(view, frame=None if static else im_id, bop_ids=(scene_id, im_id)))
    return check_sizes(views)


def _by_image_id(path: Path) -> dict[int, Any]:
    entries = JsonObject.read(path)
    if bad := [key for key in entries if not key.isdecimal()]:
        raise InputError(f"{path}: the key '{bad[0]:.40}' is not an image's id")
    return {int(key): value for key, value in entries.items()}


def _image_files(folder: Path, ids: list[int]) -> list[Path | None]:
    """Find the file of each image id in a folder, or None for each if the folder has no images."""
    paths = [first_existing(*(folder / f"{k:06d}{suffix}" for suffix in _SUFFIXES)) for k in ids]
    return list(paths) if _has_images(folder, paths) else [None] * len(ids)


def _has_images(folder: Path, required: list[Path]) -> bool:
    """Tell whether a folder has any numbered files. If so, all of `required` must exist."""
    if not any(folder.glob("[0-9]*")):
        return False
    if missing := [path for path in required if not path.is_file()]:
        raise InputError(f"{missing[0]}: no such file, though others of its set are there")
    return True


def _mask_files(folder: Path, objects: Mapping[str, int], ids: list[int]) -> list[dict[str, Path]]:
    """Find, for each image, the visibility mask of each named object that the image lists.

    A mask's file is numbered by the object's position in the image's list in `scene_gt.json`.
    """
    masks: list[dict[str, Path]] = [{} for _ in ids]
    path = folder / "scene_gt.json"
    if not objects or not path.is_file():
        return masks
    annotations = _by_image_id(path)
    seen: set[int] = set()
    for im_id, by_name in zip(ids, masks, strict=True):
        with located(f"{path}: image {im_id}"):
            if not isinstance(listed := annotations.get(im_id, []), list):
                raise InputError("expected a list of objects")
            unclaimed: list[Any] = [int(JsonObject(item).number("obj_id")) for item in listed]
        seen.update(unclaimed)
        for name, obj_id in objects.items():
            if obj_id in unclaimed:
                instance = unclaimed.index(obj_id)
                unclaimed[instance] = None
                by_name[name] = folder / "mask_visib" / f"{im_id:06d}_{instance:06d}.png"
    for name, obj_id in objects.items():
        if not any(name in by_name for by_name in masks):
            cause = "too few instances" if obj_id in seen else f"only the ids {sorted(seen)}"
            raise InputError(f"{path}: no obj_id {obj_id} for '{name}'; the images have {cause}")
    required = [file for by_name in masks for file in by_name.values()]
    return masks if _has_images(folder / "mask_visib", required) else [{} for _ in ids]


def _sensor_size(folder: Path) -> tuple[float, float]:
    """Read the width and height from the data set's `camera.json`, for a scene without images."""
    for parent in (folder, *folder.resolve().parents[:2]):
        if (path := parent / "camera.json").is_file():
            entry = JsonObject.read(path)
            with located(path):
                return entry.positive("width"), entry.positive("height")
    raise InputError(f"{folder}: no pictures in rgb, gray or depth, so their size is not known")
