"""Shading normals that follow a mesh as it deforms."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from .sums import summed_normals
from .topology import Floats, Indices, components, group_equal_rows

CREASE_DEGREES = 60.0
"""Where a file gives no normals, faces that meet more sharply than this do not share them."""


def face_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """(F, 3) normals of counter-clockwise faces, as long as twice their areas."""
    a, b, c = (vertices.index_select(0, corner) for corner in faces.unbind(1))
    return torch.cross(b - a, c - a, dim=1)


class ShadingNormals:
    """Normals for the corners of a mesh: `faces` (F, 3) indexes the rows that `at` returns.

    Undeformed, they are the file's. Deformed, they change by as much as the area-weighted normals
    do, so a fit starts from exactly what the file shows, and hard edges stay hard.
    """

    def __init__(
        self, vertices: Tensor, faces: Tensor, given: Tensor | None, smooth: bool = False
    ) -> None:
        """`given` is (F, 3, 3): each corner's normal, or zero for one that has none.

        With `smooth`, each vertex has one normal instead.
        """
        self._corners = faces
        self._unit = 1 / float((vertices.amax(0) - vertices.amin(0)).max().clamp_min(1e-30))
        if smooth:
            self.faces, self._count = faces, len(vertices)
            self._rest, self._offset = self._area_weighted(vertices), vertices.new_zeros(())
            return
        welded = group_equal_rows(vertices.cpu().numpy())[0][faces.cpu().numpy()]
        given = normalize(given.reshape(-1, 3)) if given is not None else None
        if given is None or not given.any(dim=1).all():
            flat = normalize(face_normals(vertices * self._unit, faces), eps=1e-20)
            fans = _smooth_fans(welded, flat.cpu().numpy())
        if given is None:
            keys = fans[:, None].astype(float)
        else:
            keys = np.column_stack([welded.ravel(), given.cpu().numpy()])
            if (missing := ~keys[:, 1:].any(axis=1)).any():
                keys[missing, 0] = fans[missing]
            # Doubled faces may share a normal though they are wound in opposite ways.
            flat = face_normals(vertices * self._unit, faces).repeat_interleave(3, dim=0)
            agreement = torch.where((flat * given).sum(1, keepdim=True) < 0, -1.0, 1.0)
            given = given * agreement
            keys = np.column_stack([keys, agreement.cpu().numpy()])
        groups, first = group_equal_rows(keys)
        self.faces = torch.from_numpy(groups).view(-1, 3).to(faces.device)
        self._count = len(first)
        computed = self._area_weighted(vertices)
        self._rest = computed
        if given is not None:
            chosen = given[torch.from_numpy(first)]
            self._rest = torch.where(chosen.any(dim=1, keepdim=True), chosen, computed)
        self._offset = self._rest - computed

    def at(self, deformed: Tensor | None) -> Tensor:
        """The normals, of about unit length, for new vertex positions or for the original ones."""
        return self._rest if deformed is None else self._area_weighted(deformed) + self._offset

    def _area_weighted(self, vertices: Tensor) -> Tensor:
        return normalize(
            summed_normals(vertices * self._unit, self._corners, self.faces, self._count)
        )


def _smooth_fans(faces: Indices, normals: Floats) -> Indices:
    """Label the corners, alike for those round one vertex that no crease separates."""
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
