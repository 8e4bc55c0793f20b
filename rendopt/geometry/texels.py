"""Texture space: spreading what is known about some texels over the rest, and making UVs."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from .topology import Floats, Indices, group_equal_rows


def spread(values: Tensor, weights: Tensor, doubt: Tensor | float) -> Tensor:
    """Blend each texel with ever wider means round it, the more the less weight it has.

    This is pull-push interpolation. A texel, or a block of them, whose weights sum to `doubt` is
    half its own mean and half its surroundings'.

    Args:
        values: (H, W, C).
        weights: (H, W, 1).
    """
    levels = [torch.cat([values * weights, weights], dim=-1).permute(2, 0, 1)[None]]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(avg_pool2d(levels[-1], 2, ceil_mode=True, divisor_override=1))
    result = levels[-1][:, :-1] / levels[-1][:, -1:].clamp_min(1e-30)
    for level in reversed(levels[:-1]):
        wider = interpolate(result, level.shape[2:], mode="bilinear")
        result = wider.mul_(doubt).add_(level[:, :-1]).div_(level[:, -1:] + doubt)
    return result[0].permute(1, 2, 0)


def unwrap(vertices: Floats, faces: Indices, resolution: int) -> tuple[Floats, Indices]:
    """UVs and their (F, 3) indices, with room between the charts of a texture of that size."""
    import xatlas

    welded, first = group_equal_rows(vertices)
    points = vertices[first] - vertices.min(0)
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    packing.resolution, packing.padding = resolution, 4
    # xatlas passes over faces below a fixed area, so every mesh goes in at one large size.
    atlas.add_mesh(
        (points * (1000 / (points.max() or 1))).astype(np.float32), welded[faces].astype(np.uint32)
    )
    atlas.generate(pack_options=packing)
    _, uv_faces, uvs = atlas[0]
    return uvs, uv_faces.astype(np.int64)
