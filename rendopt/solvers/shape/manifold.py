"""Closed manifolds whose edges are brought to a length that varies over them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...errors import InputError
from ...geometry.topology import Floats, Indices, components, group_equal_rows, morton_codes
from . import passes
from .edits import GONE, Editable


@dataclass(frozen=True)
class Manifold:
    faces: Indices
    twins: Indices
    """For each half-edge, the opposite one."""

    @classmethod
    def of(cls, faces: Indices) -> Self:
        """Check that faces form closed, oriented manifolds."""
        origins, ends, count = faces.ravel(), np.roll(faces, -1, axis=1).ravel(), faces.max() + 1
        uses = np.unique(
            np.minimum(origins, ends) * count + np.maximum(origins, ends), return_counts=True
        )[1]
        _refuse((uses > 2).sum(), "is not a manifold: {} of its edges have more than two faces")
        _refuse((uses < 2).sum(), "is open: {} of its edges have only one face")
        order = np.argsort(keys := origins * count + ends)
        twins = order[np.searchsorted(keys, ends * count + origins, sorter=order) % len(keys)]
        _refuse(
            (keys[twins] != ends * count + origins).sum() // 2, "is wound both ways, at {} edges"
        )
        edges = np.arange(len(origins))
        fans = components(len(edges), edges, np.roll(twins.reshape(-1, 3), 1, axis=1).ravel())
        valences = np.bincount(origins)
        _refuse(
            fans.max() + 1 - (valences > 0).sum(), "is not a manifold: it pinches at {} vertices"
        )
        _refuse((valences == 2).sum(), "has no thickness: {} of its vertices have two faces")
        return cls(faces, twins)

    def remeshed(self, table: Floats, most: int) -> tuple[Self, Floats]:
        """One pass of collapses, splits and flips. No split takes it past `most` vertices.

        Args:
            table: float32 (V, 7 or more): each vertex's position, the length that its edges should
                have, its normal, and whatever else is to be carried through.
        """
        mesh = self.editable(table, room=max(0, min(most, 3 * len(table))))
        passes.collapse_short(mesh, np.zeros(len(table), bool))
        passes.stretches(mesh, stretches := np.zeros(self.faces.size, np.float32))
        long = np.flatnonzero(stretches > passes.LONG)
        passes.split_long(mesh, long[np.argsort(-stretches[long], kind="stable")], most)
        passes.flip_towards_six(mesh)
        return self.compacted(mesh)

    def editable(self, table: Floats, room: int) -> Editable:
        """A copy with room for so many splits."""

        def grown(array: np.ndarray, more: int, dtype: type) -> np.ndarray:
            made: np.ndarray = np.empty((len(array) + more, *array.shape[1:]), dtype)
            made[: len(array)] = array
            return made

        origins, count = self.faces.ravel(), len(table)
        return Editable(
            grown(table, room, np.float32),
            grown(np.bincount(origins, minlength=count), room, np.int32),
            grown(origins, 6 * room, np.int32),
            grown(self.twins, 6 * room, np.int32),
            np.array([count, len(origins), count]),
        )

    @classmethod
    def compacted(cls, mesh: Editable) -> tuple[Self, Floats]:
        there, live = mesh.valences[: mesh.counts[0]] > 0, mesh.origins[: mesh.counts[1]] != GONE
        edges = np.flatnonzero(live)
        faces = (np.cumsum(there) - 1).take(mesh.origins.take(edges)).reshape(-1, 3)
        twins = (np.cumsum(live) - 1).take(mesh.twins.take(edges))
        return cls(faces, twins), mesh.table.take(np.flatnonzero(there), axis=0)

    def reordered(self, positions: Floats) -> tuple[Self, Indices]:
        """With neighbours close in memory, which renders faster; and the vertices' old numbers."""
        order = np.argsort(morton_codes(positions), kind="stable")
        faces = np.argsort(order)[self.faces]
        rows = np.argsort(faces.min(1), kind="stable")
        edges = (3 * rows[:, None] + np.arange(3)).ravel()
        (places := np.empty_like(edges))[edges] = np.arange(len(edges))
        return type(self)(faces[rows], places[self.twins[edges]]), order


def closed_surface(vertices: Floats, faces: Indices) -> tuple[Manifold, Indices]:
    """A mesh welded and facing outwards, and which of its vertices are left."""
    welded, first = group_equal_rows(vertices)
    faces = welded[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    _refuse(not len(faces), "has no face with an area")
    used, faces = np.unique(faces, return_inverse=True)
    faces, points = faces.reshape(-1, 3), vertices[first[used]].astype(float)
    inside_out = np.linalg.det((points - points.mean(0))[faces]).sum() < 0
    return Manifold.of(faces[:, ::-1].copy() if inside_out else faces), first[used]


def _refuse(count: object, fault: str) -> None:
    if count:
        raise InputError(
            f"remeshing needs a closed surface, but this mesh {fault.format(count)}; "
            "repair it, or start from `shape: sphere` or `shape: hull`"
        )
