"""Gathers an experiment's targets from its files and its target scene, and picks its losses."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ..errors import InputError
from ..fitting.stages import Goal, batches
from ..fitting.targets import Keypoints, Targets
from ..formats.images import read_color, read_depth, read_mask, read_normal
from ..names import LOSS_TARGETS
from ..renderers import render
from ..scene import Scene
from . import user_code
from .config import Experiment
from .schema import CustomLoss, Losses, ViewConfig
from .yaml_text import Keys


def build_goals(experiment: Experiment, shown: Scene) -> list[Goal]:
    """One for each stage. Views without files or keypoints show the scene `shown`."""
    config = experiment.config
    asked = [
        name for stage in config.planned_stages for name in stage.losses or config.losses or ()
    ]
    targets = _targets(experiment, shown, [LOSS_TARGETS.get(name, "") for name in asked])
    goals = []
    for index, stage in enumerate(config.planned_stages):
        keys: Keys = ("losses",) if stage.losses is None else ("stages", index, "losses")
        goal = _goal(
            experiment, keys, config.losses if stage.losses is None else stage.losses, targets
        )
        longer, resolution = max(shown.width, shown.height), stage.resolution or 1
        share = min(1, resolution / longer) if resolution > 1 else resolution
        goals.append(
            replace(
                goal,
                parameters=stage.parameters or list(config.parameters),
                batch=stage.batch or config.batch,
                resolution=share,
            )
        )
    return goals


def _goal(experiment: Experiment, keys: Keys, losses: Losses | None, targets: Targets) -> Goal:
    there = [*targets.images, *(["keypoints"] if targets.keypoints else [])]
    if losses is None:
        # Highlights are far brighter than the rest, and would rule a squared error.
        color = "color_robust" if experiment.config.render.shading == "lit" else "color"
        return Goal(targets, {color if kind == "color" else kind: 1.0 for kind in there})
    weights, functions = {}, {}
    for name, loss in losses.items():
        if (weight := loss.weight if isinstance(loss, CustomLoss) else loss) > 0:
            weights[name] = weight
            with experiment.at(*keys, name):
                if isinstance(loss, CustomLoss):
                    functions[name] = user_code.function(loss.function)
                elif LOSS_TARGETS[name] not in ("", *there):
                    raise InputError(f"no view has a {LOSS_TARGETS[name]} target")
    if not weights:
        raise experiment.document.error(keys, "at least one weight must be above 0")
    return Goal(targets, weights, functions=functions)


def _targets(experiment: Experiment, shown: Scene, wanted: list[str]) -> Targets:
    config = experiment.config
    listed = config.views if isinstance(config.views, list) else []
    views = [_read(experiment, index, view, shown) for index, view in enumerate(listed)] or [
        {} for _ in shown.cameras
    ]
    blank = {
        k for k, images in enumerate(views) if not images and not (listed and listed[k].keypoints)
    }
    kinds = ["color", "mask", *(kind for kind in ("depth", "normal") if kind in wanted)]
    for batch in batches(shown, config.batch):
        if chosen := sorted(blank.intersection(batch or blank)):
            with torch.no_grad():
                rendering = render(shown, views=chosen)
            for row, index in enumerate(chosen):
                views[index] = {kind: getattr(rendering, kind)[row] for kind in kinds}
    images, known = {}, {}
    for name, example in {name: image for view in views for name, image in view.items()}.items():
        nothing = torch.zeros_like(example)
        images[name] = torch.stack([view.get(name, nothing).to(shown.device) for view in views])
        if not all(name in view for view in views):
            known[name] = torch.tensor([float(name in view) for view in views], device=shown.device)
    return Targets(images, known, _keypoints(listed, shown.device))


def _keypoints(views: list[ViewConfig], device: torch.device) -> dict[str, Keypoints]:
    rows: dict[str, list[list[float]]] = {}
    for index, view in enumerate(views):
        for name, points in (view.keypoints or {}).items():
            rows.setdefault(name, []).extend([index, *point] for point in points)
    tables = {
        name: torch.tensor(own, dtype=torch.float64, device=device) for name, own in rows.items()
    }
    return {name: Keypoints(t[:, 0].long(), t[:, 1].long(), t[:, 2:]) for name, t in tables.items()}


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
    if view.normal is not None:
        with experiment.at("views", index, "normal"):
            normal, coverage = read_normal(Path(view.normal))
            add("normal", normal, view.normal)
        images["normal"] = normal * images.setdefault("mask", coverage)[..., None]
    return images
