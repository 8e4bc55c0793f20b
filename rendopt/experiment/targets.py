"""Gathers an experiment's target images from its files and its target scene, and picks losses."""

from pathlib import Path

import torch
from torch import Tensor

from ..errors import InputError
from ..fitting.losses import Targets
from ..formats.images import read_color, read_depth, read_mask
from ..renderers import render
from ..scene import Scene
from .config import Experiment
from .schema import ViewConfig


def build_targets(experiment: Experiment, goal: Scene) -> tuple[Targets, dict[str, float]]:
    """The targets, and the weight of each loss. Views without files show `goal`."""
    config = experiment.config
    views: list[dict[str, Tensor]] = [{} for _ in goal.cameras]
    for index, view in enumerate(config.views if isinstance(config.views, list) else []):
        views[index] = _read(experiment, index, view, goal)
    chosen = config.losses.model_dump() if config.losses else {}
    weights = {name: weight for name, weight in chosen.items() if weight > 0}
    if rendered := [index for index, images in enumerate(views) if not images]:
        with torch.no_grad():
            rendering = render(goal, views=rendered)
        for name in dict.fromkeys(["color", "mask", *weights]):
            for index, image in zip(rendered, getattr(rendering, name), strict=True):
                views[index][name] = image
    targets = _stacked(views, goal.device)
    if config.losses is None:
        return targets, dict.fromkeys(targets.images, 1.0)
    if not weights:
        raise experiment.document.error(("losses",), "at least one weight must be above 0")
    for name in weights.keys() - targets.images.keys():
        raise experiment.document.error(("losses", name), f"no view has a {name} target")
    return targets, weights


def _read(experiment: Experiment, index: int, view: ViewConfig, scene: Scene) -> dict[str, Tensor]:
    images: dict[str, Tensor] = {}

    def add(name: str, image: Tensor, path: str) -> None:
        height, width = image.shape[:2]
        if (width, height) != (scene.width, scene.height):
            camera = f"{scene.width}x{scene.height}"
            raise InputError(f"{path} is {width}x{height}, but its camera is {camera}")
        images[name] = image

    if view.image is not None:
        with experiment.at("views", index, "image"):
            color, alpha = read_color(Path(view.image))
            add("color", color if alpha is None else color * alpha[..., None], view.image)
        if alpha is not None:
            images["mask"] = alpha
    if view.mask is not None:
        with experiment.at("views", index, "mask"):
            add("mask", read_mask(Path(view.mask)), view.mask)
        if "color" in images:
            # An edge pixel is mixed with the background already, so scaling it would darken it
            # twice. Premultiplied colour cannot exceed coverage: cap it there instead.
            mask = images["mask"][..., None]
            images["color"] = torch.where(mask < 1, images["color"].minimum(mask), images["color"])
    if view.depth is not None:
        with experiment.at("views", index, "depth"):
            add("depth", read_depth(Path(view.depth)) * view.depth_scale, view.depth)
    return images


def _stacked(views: list[dict[str, Tensor]], device: torch.device) -> Targets:
    images, known = {}, {}
    for name, example in {name: image for view in views for name, image in view.items()}.items():
        blank = torch.zeros_like(example)
        images[name] = torch.stack([view.get(name, blank).to(device) for view in views])
        if not all(name in view for view in views):
            known[name] = torch.tensor([float(name in view) for view in views], device=device)
    return Targets(images, known)
