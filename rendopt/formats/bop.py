"""Reads the scenes of BOP data sets, and writes poses for BOP's evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..errors import InputError
from .camera_sets import at, check_sizes, make_camera, mapping, number, numbers, positive, read_json
from .images import image_size
from .views import View

_SUFFIXES = (".png", ".jpg", ".tif", ".jpeg", ".tiff")


@dataclass(frozen=True)
class BopResult:
    scene_id: int
    im_id: int
    obj_id: int
    score: float
    R: Tensor
    """(3, 3), from the model to the camera."""
    t: Tensor
    """(3,), in millimetres."""
    time: float = -1.0
    """Seconds for the whole image, so the same in all its rows, or -1."""


def write_results(path: str | Path, rows: Iterable[BopResult]) -> None:
    def spaced(values: Tensor) -> str:
        return " ".join(f"{value:.9g}" for value in values.flatten().tolist())

    lines = ["scene_id,im_id,obj_id,score,R,t,time\n"]
    for row in rows:
        ids = f"{row.scene_id},{row.im_id},{row.obj_id}"
        lines.append(f"{ids},{row.score:.9g},{spaced(row.R)},{spaced(row.t)},{row.time:.9g}\n")
    Path(path).write_text("".join(lines), encoding="utf-8", newline="\n")


def read_bop(
    folder: str | Path, objects: Mapping[str, int], images: Sequence[int] | None = None
) -> list[View]:
    """One scene's views, in millimetres. The true poses of its objects are never read.

    Args:
        folder: The scene, which holds `scene_camera.json`.
        objects: The BOP obj_id for each name. Names that share one take its instances in order.
        images: The ids of the images to take, in this order. By default all, from the lowest.
    """
    folder = Path(folder)
    cameras = _by_image(path := folder / "scene_camera.json")
    ids = sorted(cameras) if images is None else list(images)
    if not ids or not cameras:
        raise InputError(f"{path}: no images to read")
    if unknown := [key for key in ids if key not in cameras]:
        raise InputError(
            f"{path}: no image {unknown[0]}; ids go from {min(cameras)} to {max(cameras)}"
        )
    colors = _files(folder / ("rgb" if (folder / "rgb").is_dir() else "gray"), ids)
    depths, masks = _files(folder / "depth", ids), _masks(folder, objects, ids)
    placed = any(isinstance(own, dict) and own.get("cam_R_w2c") for own in cameras.values())
    scene = int(name) if (name := folder.resolve().name).isdecimal() else 0
    views = []
    for key, image, depth, own in zip(ids, colors, depths, masks, strict=True):
        picture = image or depth or next(iter(own.values()), None)
        size = image_size(picture) if picture else _sensor_size(folder)
        with at(f"{path}: image {key}"):
            entry = mapping(cameras[key])
            rotation = numbers(entry, "cam_R_w2c", 9).reshape(3, 3) if placed else np.eye(3)
            translation = numbers(entry, "cam_t_w2c", 3) if placed else np.zeros(3)
            views.append(
                View(
                    make_camera(
                        numbers(entry, "cam_K", 9).reshape(3, 3), rotation, translation, size
                    ),
                    f"{key:06d}",
                    image,
                    depth=depth,
                    depth_scale=positive(entry, "depth_scale") if depth else 1.0,
                    masks=own,
                    frame=None if placed else key,
                    bop_ids=(scene, key),
                )
            )
    return check_sizes(views)


def _by_image(path: Path) -> dict[int, Any]:
    entries = read_json(path)
    if odd := [key for key in entries if not key.isdecimal()]:
        raise InputError(f"{path}: the key '{odd[0]:.40}' is not an image's id")
    return {int(key): value for key, value in entries.items()}


def _files(folder: Path, ids: list[int]) -> list[Path | None]:
    options = ([folder / f"{key:06d}{suffix}" for suffix in _SUFFIXES] for key in ids)
    paths = [next(filter(Path.is_file, own), own[0]) for own in options]
    return list(paths) if _there(folder, paths) else [None] * len(ids)


def _there(folder: Path, paths: list[Path]) -> bool:
    """Whether the scene has such files. If it has any, those asked for must all be there."""
    if not any(folder.glob("[0-9]*")):
        return False
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"{missing[0]}: no such file, though others of its set are there")
    return True


def _masks(folder: Path, objects: Mapping[str, int], ids: list[int]) -> list[dict[str, Path]]:
    masks: list[dict[str, Path]] = [{} for _ in ids]
    if not objects or not (path := folder / "scene_gt.json").is_file():
        return masks
    truth, seen = _by_image(path), set[int]()
    for key, own in zip(ids, masks, strict=True):
        with at(f"{path}: image {key}"):
            if not isinstance(listed := truth.get(key, []), list):
                raise InputError("expected a list of objects")
            waiting = {k: int(number(mapping(entry), "obj_id")) for k, entry in enumerate(listed)}
        seen |= set(waiting.values())
        for name, wanted in objects.items():
            if (k := next((k for k, kind in waiting.items() if kind == wanted), None)) is not None:
                own[name] = folder / "mask_visib" / f"{key:06d}_{k:06d}.png"
                del waiting[k]
    for name, wanted in objects.items():
        if not any(name in own for own in masks):
            cause = "too few instances" if wanted in seen else f"only the ids {sorted(seen)}"
            raise InputError(f"{path}: no obj_id {wanted} for '{name}'; the images have {cause}")
    there = _there(folder / "mask_visib", [file for own in masks for file in own.values()])
    return masks if there else [{} for _ in ids]


def _sensor_size(folder: Path) -> tuple[float, float]:
    """From the data set's own `camera.json`, for a scene without pictures."""
    for place in (folder, *folder.resolve().parents[:2]):
        if (path := place / "camera.json").is_file():
            entry = read_json(path)
            with at(path):
                return positive(entry, "width"), positive(entry, "height")
    raise InputError(f"{folder}: no pictures in rgb, gray or depth, so their size is not known")
