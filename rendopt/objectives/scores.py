"""How well a scene agrees with its targets, in figures that people know."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..formats.images import to_srgb
from ..rendering.render import rasterize_through, render, render_through
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from .objective import Objective, ViewSampler
from .regions import region
from .targets import Picture

MAX_SIDE = 1024
"""Masks are compared at no more than this size, at which an IoU is good to about three digits."""


def iou(pairs: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    """The intersection over union of pairs of soft masks, pooled. None if all of them are empty."""
    areas = [torch.stack([a.minimum(b).sum(), a.maximum(b).sum()]) for a, b in pairs]
    intersection, union = sum(areas[1:], areas[0]) if areas else (0, 0)
    return float(intersection / union) if union else None


@torch.no_grad()
def silhouette_iou(scene: Scene, objective: Objective) -> float | None:
    """The IoU of the whole scene with an objective's masks, over the views that have one."""

    def masks(views: list[int] | None) -> tuple[Tensor, Tensor]:
        viewport = Viewport.of(scene, views, canvas=(scene.width, scene.height))
        targets, rendered = objective.targets.of(views), render_through(scene, viewport).mask
        return targets.where_known("mask", rendered), targets.images["mask"]

    batches = ViewSampler(len(scene.cameras), objective.batch).epoch()
    return iou(map(masks, batches)) if "mask" in objective.targets.images else None


@torch.no_grad()
def object_ious(
    scene: Scene, names: Sequence[str], pictures: Iterable[Picture]
) -> dict[str, float]:
    """The IoU of each object's visible part with its own mask, or else of all with a shared one."""
    scene = scene.with_settings(RenderSettings(samples=1))
    counts = torch.tensor([len(instance.mesh.vertices) for instance in scene.objects.values()])
    vertex_ids = torch.arange(len(counts)).repeat_interleave(counts)[:, None].float()
    pairs: dict[str, list[tuple[Tensor, Tensor]]] = {name: [] for name in names}
    for view, picture in enumerate(pictures):
        if picture.mask is None and not picture.masks:
            continue
        box = region(scene, view, scene.objects, picture, 0)
        zoom = min(1, MAX_SIDE / max(box[2:]))
        size = max(1, round(box[2] * zoom)), max(1, round(box[3] * zoom))
        fragments = rasterize_through(scene, Viewport.cropped(scene, [view], [box], *size))
        ids = fragments.interpolate(vertex_ids).round()
        crop = picture.cropped(box, *size)
        usable = 1 if crop.ignore is None else 1 - crop.ignore
        for name in names:
            visible, everything = fragments.resolve(
                (ids == list(scene.objects).index(name)).float()
            )
            if name in crop.masks:
                pairs[name].append((visible[0, ..., 0] * usable, crop.masks[name]))
            elif crop.mask is not None and not crop.masks:
                pairs[name].append((everything[0] * usable, crop.mask))
    return {name: value for name in names if (value := iou(pairs[name])) is not None}


@torch.no_grad()
def view_scores(scene: Scene, view: int, picture: Picture) -> dict[str, float]:
    """A view's mask IoU and, over the object, its PSNR in sRGB and the RMS error of its depth."""
    rendering, scores = render(scene, views=[view]), {}
    mask = rendering.mask[0] if picture.ignore is None else rendering.mask[0] * (1 - picture.ignore)
    inside = mask == 1
    if picture.mask is not None:
        overlap = iou([((mask > 0.5).float(), (picture.mask > 0.5).float())])
        scores["iou"] = 1.0 if overlap is None else overlap
        inside &= picture.mask > 0.99
    if picture.color is not None and inside.any():
        error = to_srgb(rendering.color[0]) - to_srgb(picture.images["color"])
        scores["psnr"] = -10 * math.log10(max(float(error[inside].square().mean()), 1e-10))
    if picture.depth is not None and (measured := inside & (picture.depth > 0)).any():
        error = rendering.depth[0] - picture.depth
        scores["depth"] = float(error[measured].square().mean().sqrt())
    return scores
