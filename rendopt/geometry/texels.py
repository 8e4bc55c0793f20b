"""Operations in texture space: pull-push interpolation, and UV unwrapping."""

from itertools import pairwise

import numpy as np
from torch import Tensor

from ..compute.backend import backend_for
from ..compute.portable import f32
from .texel_kernels import Level, Prior, pull, push
from .topology import Floats, Indices, group_equal_rows

CHART_PADDING = 4
"""Texels round each chart, so that bilinear lookups and the first mip levels do not mix charts."""


def pull_push_(values: Tensor, weights: Tensor, doubt: float) -> Tensor:
    """Fill and smooth a texture in place by pull-push interpolation, and return it.

    Each texel is blended with ever wider weighted means round it, and the less weight it has, the
    more it takes from them.

    Args:
        values: The contiguous float32 (H, W, 3) texture.
        weights: The contiguous float32 (H, W) confidence in each texel, from 0 up.
        doubt: The weight of the surroundings. A texel, or a block of them, whose weights sum to
            this becomes half its own mean and half theirs.
    """
    backend = backend_for(values.device)
    levels = [Level(values, weights, values.shape[1], values.shape[0])]
    while max(levels[-1].width, levels[-1].height) > 1:
        width, height = (levels[-1].width + 1) // 2, (levels[-1].height + 1) // 2
        means, sums = backend.empty(height, width, 3), backend.empty(height, width)
        levels.append(Level(means, sums, width, height))
        backend.launch(pull, height, *levels[-2:], grain=8)
    for coarse, fine in pairwise(reversed(levels)):
        backend.launch(push, fine.height, fine, coarse, Prior(f32(doubt)), grain=16)
    return values


def unwrap(vertices: Floats, faces: Indices, resolution: int) -> tuple[Floats, Indices]:
    """Unwrap a mesh with xatlas, to (n, 2) UVs and their (F, 3) indices.

    The charts are packed and padded for a texture of `resolution` texels along a side.
    """
    import xatlas

    welded, first = group_equal_rows(vertices)
    points = vertices[first] - vertices.min(0)
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    packing.resolution = resolution
    packing.padding = CHART_PADDING
    # xatlas passes over faces below a fixed area, so every mesh goes in at one large size.
    points = points * (1000 / (points.max() or 1))
    atlas.add_mesh(points.astype(np.float32), welded[faces].astype(np.uint32))
    atlas.generate(pack_options=packing)
    _, uv_faces, uvs = atlas[0]
    return uvs, uv_faces.astype(np.int64)
