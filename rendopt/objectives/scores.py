"""How well a scene agrees with its pictures, in figures that people know."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..formats.images import to_srgb
from ..rendering.render import rasterize_through, render
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from .regions import region
from .targets import Picture

LARGEST_SIDE = 1024


@torch.no_grad()
def mask_overlaps(
    scene: Scene, names: Sequence[str], pictures: Iterable[Picture]
) -> dict[str, float]:
    """The IoU of what is seen of each object with its mask, or else of all objects with theirs."""
    scene, areas = scene.copy(), {name: torch.zeros(2, device=scene.device) for name in names}
    scene.settings = RenderSettings(samples=1)
    counts = torch.tensor([len(placed.mesh.vertices) for placed in scene.objects.values()])
    owners = torch.arange(len(counts)).repeat_interleave(counts)[:, None].float()
    for view, picture in enumerate(pictures):
        if picture.mask is None and not picture.masks:
            continue
        box = region(scene, view, scene.objects, picture, 0)
        zoom = min(1, LARGEST_SIDE / max(box[2:]))
        size = max(1, round(box[2] * zoom)), max(1, round(box[3] * zoom))
        fragments = rasterize_through(scene, Viewport.cropped(scene, [view], [box], *size))
        owner, crop = fragments.interpolate(owners).round(), picture.cropped(box, *size)
        for name in names:
            own, everything = fragments.resolve((owner == list(scene.objects).index(name)).float())
            if name in crop.masks:
                areas[name] += _areas(own[0, ..., 0], crop.masks[name])
            elif crop.mask is not None and not crop.masks:
                areas[name] += _areas(everything[0], crop.mask)
    return {name: float(shared / either) for name, (shared, either) in areas.items() if either}


@torch.no_grad()
def view_scores(scene: Scene, pictures: Iterable[Picture]) -> list[dict[str, float]]:
    """For each view: mask IoU and, on the object, PSNR in sRGB and the depth's RMS error."""
    scores = []
    for view, picture in enumerate(pictures):
        rendering, images, own = render(scene, views=[view]), picture.images, {}
        inside = rendering.mask[0] == 1
        if picture.mask is not None:
            shared, either = _areas((rendering.mask[0] > 0.5).float(), (picture.mask > 0.5).float())
            own["iou"] = float(shared / either) if either else 1.0
            inside &= picture.mask > 0.99
        if "color" in images and inside.any():
            error = (to_srgb(rendering.color[0]) - to_srgb(images["color"]))[inside].square().mean()
            own["psnr"] = -10 * math.log10(max(float(error), 1e-10))
        if picture.depth is not None and (both := inside & (picture.depth > 0)).any():
            own["depth"] = float((rendering.depth[0] - picture.depth)[both].square().mean().sqrt())
        scores.append(own)
    return scores


def _areas(mask: Tensor, target: Tensor) -> Tensor:
    """Of the intersection and the union."""
    return torch.stack([mask.minimum(target).sum(), mask.maximum(target).sum()])
