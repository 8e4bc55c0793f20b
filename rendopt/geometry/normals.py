"""Shading normals that follow a mesh as it deforms."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from .face_sums import summed_normals
from .topology import Floats, Indices, components, group_equal_rows

CREASE_DEGREES = 60.0
"""Where a file gives no normals, faces that meet more sharply than this do not share them."""
TINY = 1e-30
"""Keeps a division by a zero length finite, and is still a normal float32."""


def face_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """(F, 3) normals of counter-clockwise faces, as long as twice their areas."""
    a, b, c = (vertices.index_select(0, corner) for corner in faces.unbind(1))
    return torch.cross(b - a, c - a, dim=1)


class ShadingNormals:
    """The shading normals of a mesh, in object space, shared between corners where they are equal.

    Undeformed, they are the file's. Deformed, they change by as much as the area-weighted normals
    do, so a fit starts from exactly what the file shows, and hard edges stay hard.

    Args:
        vertices, faces: The undeformed mesh, (V, 3) and (F, 3).
        given: (F, 3, 3): the file's normal for each corner, or zero for one that has none.
        smooth: Ignore `given` and creases, and give each vertex one normal.

    Attributes:
        faces: (F, 3): each corner's row in what `at` returns.
    """

    def __init__(
        self, vertices: Tensor, faces: Tensor, given: Tensor | None, smooth: bool = False
    ) -> None:
        self._vertex_faces = faces
        # The mesh is scaled to unit size, so that its areas stay within single precision.
        self._scale = 1 / float((vertices.amax(0) - vertices.amin(0)).max().clamp_min(TINY))
        self.faces, self._count = faces, len(vertices)
        chosen = None
        if not smooth:
            keys, given = _corner_keys(vertices, faces, given, self._scale)
            groups, first = group_equal_rows(keys)
            self.faces = torch.from_numpy(groups).view(-1, 3).to(faces.device)
            self._count = len(first)
            chosen = None if given is None else given[torch.from_numpy(first)]
        self._rest = computed = self._area_weighted(vertices)
        if chosen is not None:
            self._rest = torch.where(chosen.any(dim=1, keepdim=True), chosen, computed)
        self._offset = vertices.new_zeros(()) if smooth else self._rest - computed

    def at(self, deformed: Tensor | None) -> Tensor:
        """The (N, 3) normals, of about unit length, for (V, 3) positions or the original ones."""
        return self._rest if deformed is None else self._area_weighted(deformed) + self._offset

    def _area_weighted(self, vertices: Tensor) -> Tensor:
        total = summed_normals(vertices * self._scale, self._vertex_faces, self.faces, self._count)
        return normalize(total)


def _corner_keys(
    vertices: Tensor, faces: Tensor, given: Tensor | None, scale: float
) -> tuple[Floats, Tensor | None]:
    """(3 F, C) keys that are equal for corners that share a normal, and the given normals.

    Those come back as (3 F, 3) unit vectors, each turned to the side that its face is wound for.
    """
    welded = group_equal_rows(vertices.cpu().numpy())[0][faces.cpu().numpy()]
    flat = face_normals(vertices * scale, faces)
    if given is None:
        return _smoothing_groups(welded, flat)[:, None].astype(float), None
    given = normalize(given.reshape(-1, 3))
    # Doubled faces may share a normal though they are wound in opposite ways.
    side = torch.where((flat.repeat_interleave(3, 0) * given).sum(1, keepdim=True) < 0, -1.0, 1.0)
    places = welded.ravel()
    if (missing := ~given.any(dim=1).cpu().numpy()).any():
        places = np.where(missing, _smoothing_groups(welded, flat), places)
    return np.column_stack([places, given.cpu().numpy(), side.cpu().numpy()]), given * side


def _smoothing_groups(faces: Indices, flat: Tensor) -> Indices:
    """Label the (3 F,) corners, alike for those round one vertex that no crease separates.

    `faces` is welded, and `flat` holds their (F, 3) normals, of any length.
    """
    normals = normalize(flat, eps=1e-20).cpu().numpy()
    # Each half-edge has two corners. `low` is that with the lower vertex, and `high` the other.
    start = np.arange(faces.size)
    end = start - start % 3 + (start + 1) % 3
    vertex = faces.ravel()
    low = np.where(vertex[start] < vertex[end], start, end)
    high = start + end - low
    edge = vertex[low] * (vertex.max() + 1) + vertex[high]
    order = np.argsort(edge, kind="stable")
    firsts, seconds = [], []
    for gap in (1, 2, 3):  # An edge of a doubled surface has four faces.
        same = edge[order[:-gap]] == edge[order[gap:]]
        p, q = order[:-gap][same], order[gap:][same]
        smooth = (normals[p // 3] * normals[q // 3]).sum(1) > math.cos(math.radians(CREASE_DEGREES))
        firsts += [low[p[smooth]], high[p[smooth]]]
        seconds += [low[q[smooth]], high[q[smooth]]]
    return components(faces.size, np.concatenate(firsts), np.concatenate(seconds))
