"""Texture space: spreading what is known about some texels over the rest, and making UVs."""

from itertools import pairwise

import numpy as np
from torch import Tensor

from ..compute.backend import backend_for
from ..compute.portable import f32
from .texel_kernels import Doubt, Level, pull, push
from .topology import Floats, Indices, group_equal_rows


def spread_(values: Tensor, weights: Tensor, doubt: float) -> Tensor:
    """Blend each texel, in place, with ever wider means round it: the more the less weight it has.

    This is pull-push interpolation. A texel, or a block of them, whose weights sum to `doubt` is
    half its own mean and half its surroundings'.

    Args:
        values: float32 (H, W, 3).
        weights: float32 (H, W).
    """
    backend = backend_for(values.device)
    levels = [Level(values, weights, values.shape[1], values.shape[0])]
    while max((fine := levels[-1]).width, fine.height) > 1:
        width, height = -(-fine.width // 2), -(-fine.height // 2)
        means, sums = backend.empty(height, width, 3), backend.empty(height, width)
        levels.append(Level(means, sums, width, height))
        backend.launch(pull, height, fine, levels[-1], run=8)
    for coarse, fine in pairwise(reversed(levels)):
        backend.launch(push, fine.height, fine, coarse, Doubt(f32(doubt)), run=16)
    return values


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
