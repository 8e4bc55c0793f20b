"""How well a scene agrees with its targets, in figures that people know."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from ..formats.images import to_srgb
from ..rendering.render import rasterize_through, render, render_through
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from .regions import region
from .targets import Picture

MAX_SIDE = 1024
"""Masks are compared at no more than this size, at which an IoU is good to about three digits."""


def iou(pairs: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    """The intersection over union of pairs of soft masks, pooled. None if all of them are empty."""
    areas = [torch.stack([a.minimum(b).sum(), a.maximum(b).sum()]) for a, b in pairs]
    intersection, union = sum(areas[1:], areas[0]) if areas else (0, 0)
    return float(intersection / union) if union else None


def object_coverages(
    scene: Scene, viewport: Viewport, names: Iterable[str]
) -> Iterator[tuple[str, Tensor]]:
    """Each named object with its visible (H, W) coverage in a viewport of one view."""
    fragments = rasterize_through(scene.with_settings(RenderSettings(samples=1)), viewport)
    counts = torch.tensor([len(instance.mesh.vertices) for instance in scene.objects.values()])
    vertex_ids = torch.arange(len(counts)).repeat_interleave(counts)[:, None].float()
    ids = fragments.interpolate(vertex_ids).round()
    numbers = {name: number for number, name in enumerate(scene.objects)}
    for name in names:
        yield name, fragments.resolve((ids == numbers[name]).float())[0][0, ..., 0]


@torch.no_grad()
def object_ious(
    scene: Scene, names: Sequence[str], pictures: Iterable[Picture]
) -> dict[str, float]:
    """The IoU of each object's visible part with its own mask, or else of all with a shared one."""
    pairs: dict[str, list[tuple[Tensor, Tensor]]] = {name: [] for name in names}
    for view, picture in enumerate(pictures):
        if picture.mask is None and not picture.masks:
            continue
        box = region(scene, view, scene.objects, picture, 0)
        zoom = min(1, MAX_SIDE / max(box[2:]))
        size = max(1, round(box[2] * zoom)), max(1, round(box[3] * zoom))
        viewport, crop = Viewport.cropped(scene, [view], [box], *size), picture.cropped(box, *size)
        usable = 1 if crop.ignore is None else 1 - crop.ignore
        if crop.masks:
            for name, visible in object_coverages(scene, viewport, crop.masks.keys() & names):
                pairs[name].append((visible * usable, crop.masks[name]))
        elif crop.mask is not None:
            everything = render_through(scene.with_settings(RenderSettings(samples=1)), viewport)
            for name in names:
                pairs[name].append((everything.mask[0] * usable, crop.mask))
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
