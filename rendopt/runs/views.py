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
from ..formats.bop import read_bop
from ..formats.camera_sets import with_masks_as
from ..formats.colmap import read_colmap
from ..formats.images import image_size
from ..formats.transforms import read_transforms
from ..formats.views import View
from ..scene.camera import Camera, orbit
from ..scene.lens import Lens

DEFAULT_SIDE = 512
"""The width and height of a look-at camera that has neither a size nor a file."""
FILE_KEYS = ("image", "mask", "depth", "normal", "ignore")


@dataclass(frozen=True)
class ConfigView(View):
    """A view, with its place in the config."""

    number: int = 0
    """Its index among all views, from 0."""
    keys: Keys = ("views",)
    """The path of the config key that gave it."""
    keypoints: dict[str, Any] = field(default_factory=dict)
    """By object, rows of a vertex and its pixel."""

    def keys_of(self, *keys: str) -> Keys:
        """The path of the config key that names one of its files."""
        return (*self.keys, *keys) if len(self.keys) > 1 else self.keys

    @property
    def is_synthetic(self) -> bool:
        """Whether its target is a render of the target scene."""
        return not self.files and not self.keypoints


def resolve_views(experiment: Experiment, framed: Tensor) -> list[ConfigView]:
    """All of a config's views. An orbit frames the (n, 3) world points `framed`."""
    config = experiment.config
    if isinstance(config.views, list):
        views = [v for k, entry in enumerate(config.views) for v in _listed(experiment, k, entry)]
    else:
        with experiment.at("views"):
            views = [ConfigView(**vars(view)) for view in _of_set(config, config.views, framed)]
    if len({view.frame is None for view in views}) > 1:
        message = "some views are frames of a sequence, and some are not; give each a `frame`"
        raise experiment.document.error(("views",), message)
    return [replace(view, number=number) for number, view in enumerate(views)]


def bop_ids(config: Config) -> dict[str, int]:
    """Each object's `obj_id` in BOP's files, if it is given or is in the name of its mesh."""
    ids = {}
    for name, entry in config.objects.items():
        if entry.bop_id is not None:
            ids[name] = entry.bop_id
        elif named := re.fullmatch(r"obj_(\d+)", Path(entry.mesh or "").stem):
            ids[name] = int(named[1])
    return ids


def _of_set(config: Config, views: Any, framed: Tensor) -> list[View]:
    if isinstance(views, OrbitConfig):
        options = views.width, views.height, views.fov, views.elevation, views.orthographic
        limits.check_pixels(views.width, views.height)
        return [View(camera) for camera in orbit(framed, views.orbit, *options)]
    if isinstance(views, ColmapViews):
        return with_masks_as(read_colmap(views.colmap, views.images, views.masks), views.mask_kind)
    if isinstance(views, BopViews):
        return read_bop(views.bop, bop_ids(config), views.ids)
    return with_masks_as(read_transforms(views.transforms), views.mask_kind)


def _listed(experiment: Experiment, index: int, config: ViewConfig) -> Iterator[ConfigView]:
    """The views of one entry of a list: one, or one for each frame of a `*` pattern."""
    named: dict[Keys, str] = {(k,): getattr(config, k) for k in FILE_KEYS if getattr(config, k)}
    named |= {("masks", name): path for name, path in (config.masks or {}).items()}
    for name in (name for name in config.masks or () if name not in experiment.config.objects):
        message = f"unknown object; {suggestion(name, experiment.config.objects)}"
        raise experiment.document.error(("views", index, "masks", name), message)
    with experiment.at("views", index):
        if config.mask and config.masks:
            raise InputError("give either `mask` or `masks`")
        frames = _frames(named, config.frame)
    for frame, files in frames:
        sizes = {}
        for keys, path in files.items():
            with experiment.at("views", index, *keys):
                sizes[keys] = image_size(path)
        with experiment.at("views", index, "camera"):
            camera = _camera(config, next(iter(sizes.values()), None))
        for keys, size in sizes.items():
            with experiment.at("views", index, *keys):
                _check_size(files[keys], size, camera)
        masks = {str(keys[1]): path for keys, path in files.items() if len(keys) > 1}
        images: dict[str, Any] = {str(k[0]): path for k, path in files.items() if len(k) == 1}
        view = ConfigView(
            camera, **images, depth_scale=config.depth_scale, masks=masks, frame=frame
        )
        yield replace(view, keys=("views", index), keypoints=config.keypoints or {})


def _frames(named: dict[Keys, str], frame: int | None) -> list[tuple[int | None, dict[Keys, Path]]]:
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

    def matching(path: str, star: str) -> Path:
        return Path(path.replace("*", star, 1) if path in patterns else path)

    numbered = enumerate(stars, frame or 0)
    return [(k, {keys: matching(p, star) for keys, p in named.items()}) for k, star in numbered]


def _check_size(path: Path, size: tuple[int, int], camera: Camera) -> None:
    if size != (camera.width, camera.height):
        problem = f"{path} is {size[0]}x{size[1]}, but its camera is {camera.width}x{camera.height}"
        if size == (camera.height, camera.width):
            problem += "; its EXIF tag may have turned it"
        raise InputError(problem)


def _camera(view: ViewConfig, size: tuple[int, int] | None) -> Camera:
    """A view's camera. `size` is that of its files, if it has any."""
    camera = view.camera
    has_size = size or (camera.width and camera.height)
    if not has_size and not isinstance(camera, LookAtCamera):
        raise InputError("a camera with K needs `width` and `height`, or an image")
    size = size or (DEFAULT_SIDE, DEFAULT_SIDE)
    width, height = camera.width or size[0], camera.height or size[1]
    limits.check_pixels(width, height)
    if isinstance(camera, LookAtCamera):
        aim = camera.position, camera.look_at, camera.up
        return Camera.looking(*aim, camera.fov, width, height, camera.extent)
    K, R, t = (torch.tensor(v, dtype=torch.float64) for v in (camera.K, camera.R, camera.t))
    numbers = tuple(camera.distortion or ())
    lens = Lens(numbers, camera.fisheye) if camera.fisheye or any(numbers) else None
    return Camera(K, R, t, width, height, camera.orthographic, lens)
