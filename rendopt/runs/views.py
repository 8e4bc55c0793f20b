"""An experiment's views, however they were written, as cameras with their files."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import limits
from ..config.experiment import Experiment
from ..config.schema import Config
from ..config.view_schema import BopViews, ColmapViews, LookAtCamera, OrbitConfig, ViewConfig
from ..config.yaml_text import Keys
from ..errors import InputError, suggestion
from ..formats.images import image_size
from ..formats.views import View
from ..scene.camera import Camera, orbit
from ..scene.lens import Lens

DEFAULT_SIDE = 512
FILE_KEYS = ("image", "mask", "depth", "normal")


@dataclass(frozen=True)
class Shot:
    """A view, and its place in the experiment."""

    view: View
    number: int = 0
    """Among all views, from 0."""
    keys: Keys = ("views",)
    keypoints: dict[str, Any] = field(default_factory=dict)

    def place(self, *keys: str) -> Keys:
        """The key that names one of its files."""
        return (*self.keys, *keys) if len(self.keys) > 1 else self.keys

    @property
    def blank(self) -> bool:
        """Whether its target is a render of the target scene."""
        return not self.view.files and not self.keypoints


def resolve(experiment: Experiment, framed: Tensor) -> list[Shot]:
    """An orbit frames the (n, 3) points `framed`."""
    views = experiment.config.views
    if isinstance(views, list):
        shots = [shot for k, own in enumerate(views) for shot in _listed(experiment, k, own)]
    else:
        with experiment.at("views"):
            shots = [Shot(view) for view in _of_set(experiment.config, views, framed)]
    if len({shot.view.frame is None for shot in shots}) > 1:
        message = "some views are frames of a sequence, and some are not; give each a `frame`"
        raise experiment.document.error(("views",), message)
    return [replace(shot, number=number) for number, shot in enumerate(shots)]


def bop_ids(config: Config) -> dict[str, int]:
    """The numbers of the objects that have one, given or in the name of their mesh."""
    ids = {}
    for name, own in config.objects.items():
        named = re.fullmatch(r"obj_(\d+)", Path(own.mesh or "").stem)
        if own.bop_id is not None or named:
            ids[name] = int(named[1]) if own.bop_id is None and named else own.bop_id or 0
    return ids


def _of_set(config: Config, views: Any, framed: Tensor) -> list[View]:
    if isinstance(views, OrbitConfig):
        options = views.width, views.height, views.fov, views.elevation, views.orthographic
        limits.check_pixels(views.width, views.height)
        return [View(camera) for camera in orbit(framed, views.orbit, *options)]
    if isinstance(views, ColmapViews):
        from ..formats.colmap import read_colmap

        return read_colmap(views.colmap, views.images, views.masks)
    if isinstance(views, BopViews):
        from ..formats.bop import read_bop

        return read_bop(views.bop, bop_ids(config), views.ids)
    from ..formats.transforms import read_transforms

    return read_transforms(views.transforms)


def _listed(experiment: Experiment, index: int, config: ViewConfig) -> Iterator[Shot]:
    named: dict[Keys, str] = {(k,): getattr(config, k) for k in FILE_KEYS if getattr(config, k)}
    named |= {("masks", name): path for name, path in (config.masks or {}).items()}
    for name in (name for name in config.masks or () if name not in experiment.config.objects):
        message = f"unknown object; {suggestion(name, experiment.config.objects)}"
        raise experiment.document.error(("views", index, "masks", name), message)
    with experiment.at("views", index):
        if config.mask and config.masks:
            raise InputError("give either `mask` or `masks`")
        moments = _moments(named, config.frame)
    for frame, files in moments:
        sizes = {}
        for keys, path in files.items():
            with experiment.at("views", index, *keys):
                sizes[keys] = image_size(path)
        with experiment.at("views", index, "camera"):
            camera = _camera(config, next(iter(sizes.values()), None))
        for keys, size in sizes.items():
            with experiment.at("views", index, *keys):
                _check_size(files[keys], size, camera)
        view = View(
            camera,
            depth_scale=config.depth_scale,
            masks={str(keys[1]): path for keys, path in files.items() if len(keys) > 1},
            frame=frame,
        )
        single: dict[str, Any] = {str(k[0]): path for k, path in files.items() if len(k) == 1}
        yield Shot(replace(view, **single), 0, ("views", index), config.keypoints or {})


def _moments(
    named: dict[Keys, str], frame: int | None
) -> list[tuple[int | None, dict[Keys, Path]]]:
    """The files of each frame. The first pattern's are numbered, and the others match them."""
    patterns = [path for path in named.values() if "*" in path and not Path(path).is_file()]
    if not patterns:
        return [(frame, {keys: Path(path) for keys, path in named.items()})]
    head, _, tail = patterns[0].partition("*")
    found = glob.glob(f"{glob.escape(head)}*{glob.escape(tail)}")  # noqa: PTH207
    stars = [path[len(head) : len(path) - len(tail)] for path in found]
    if not stars:
        raise InputError(f"no file matches {patterns[0]}")
    stars.sort(key=lambda star: re.sub(r"\d+", lambda digits: digits[0].zfill(30), star))
    return [
        (
            (frame or 0) + k,
            {
                keys: Path(p.replace("*", star, 1) if p in patterns else p)
                for keys, p in named.items()
            },
        )
        for k, star in enumerate(stars)
    ]


def _check_size(path: Path, size: tuple[int, int], camera: Camera) -> None:
    if size != (camera.width, camera.height):
        turned = "; its EXIF tag may have turned it" * (size == (camera.height, camera.width))
        own = f"{camera.width}x{camera.height}"
        raise InputError(f"{path} is {size[0]}x{size[1]}, but its camera is {own}{turned}")


def _camera(view: ViewConfig, size: tuple[int, int] | None) -> Camera:
    camera = view.camera
    if (
        size is None
        and not isinstance(camera, LookAtCamera)
        and not (camera.width and camera.height)
    ):
        raise InputError("a camera with K needs `width` and `height`, or an image")
    size = size or (DEFAULT_SIDE, DEFAULT_SIDE)
    width, height = camera.width or size[0], camera.height or size[1]
    limits.check_pixels(width, height)
    if isinstance(camera, LookAtCamera):
        return Camera.looking(
            camera.position, camera.look_at, camera.up, camera.fov, width, height, camera.extent
        )
    K, R, t = (torch.tensor(v, dtype=torch.float64) for v in (camera.K, camera.R, camera.t))
    numbers = tuple(camera.distortion or ())
    lens = Lens(numbers, camera.fisheye) if camera.fisheye or any(numbers) else None
    return Camera(K, R, t, width, height, camera.orthographic, lens)
