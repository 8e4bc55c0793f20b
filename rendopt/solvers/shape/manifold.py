"""The connectivity of a closed, oriented triangle mesh: checking it, and remeshing it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...errors import InputError
from ...geometry.topology import Floats, Indices, components, group_equal_rows, morton_codes
from . import passes
from .edits import DELETED, HALF_EDGE_ROWS, VERTEX_ROWS, HalfEdgeMesh
from .remesh_options import DEFAULT_OPTIONS, RemeshOptions


@dataclass(frozen=True)
class Manifold:
    """The faces of a closed, oriented manifold, which may have several parts.

    Half-edge ``3 f + k`` leads from corner k of face f to the next corner.
    """

    faces: Indices
    """(F, 3) vertex indices, counter-clockwise as seen from outside."""
    twins: Indices
    """(3 F,): the opposite half-edge of each."""

    @classmethod
    def from_faces(cls, faces: Indices) -> Self:
        """Pair up the half-edges of (F, 3) faces, or raise an `InputError` that names the fault."""
        origins, tips = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
        count = faces.max() + 1
        keys, twin_keys = origins * count + tips, tips * count + origins
        uses = np.unique(np.minimum(keys, twin_keys), return_counts=True)[1]
        _refuse((uses > 2).sum(), "is not a manifold: {} of its edges have more than two faces")
        _refuse((uses < 2).sum(), "is open: {} of its edges have only one face")
        order = np.argsort(keys)
        twins = order[np.searchsorted(keys, twin_keys, sorter=order) % len(keys)]
        _refuse((keys[twins] != twin_keys).sum() // 2, "is wound both ways, at {} edges")
        # On a manifold, the half-edges that leave a vertex form a single fan.
        next_spokes = np.roll(twins.reshape(-1, 3), 1, axis=1).ravel()
        fans = components(len(keys), np.arange(len(keys)), next_spokes).max() + 1
        valences = np.bincount(origins)
        _refuse(fans - (valences > 0).sum(), "is not a manifold: it pinches at {} vertices")
        _refuse((valences == 2).sum(), "has no thickness: {} of its vertices have two faces")
        return cls(faces, twins)

    def remeshed(
        self, attributes: Floats, max_vertices: int, options: RemeshOptions = DEFAULT_OPTIONS
    ) -> tuple[Self, Floats]:
        """Run one pass each of collapses, splits and flips, towards the target edge lengths.

        Args:
            attributes: float32 (V, 7 or more): each vertex's position, target edge length and unit
                normal, and then whatever else is to be interpolated onto the new vertices.
            max_vertices: No split takes the mesh past this. The most stretched edges go first.

        Returns:
            The new connectivity, and the attributes of its vertices.
        """
        # A pass splits each edge at most once, and a mesh has about three edges to a vertex.
        mesh = self.editable(attributes, splits=max(0, min(max_vertices, 3 * len(attributes))))
        merged = np.zeros(len(attributes), bool)
        thresholds = options.collapse_below, options.force_collapse_below
        passes.collapse_short(mesh, merged, *thresholds, options.least_collapse_cosine)
        stretches = np.zeros(self.faces.size, np.float32)
        passes.measure_stretches(mesh, stretches)
        long = np.flatnonzero(stretches > options.split_above)
        longest_first = long[np.argsort(-stretches[long], kind="stable")]
        passes.split_long(mesh, longest_first, options.split_above, max_vertices)
        passes.equalize_valences(mesh, options.least_flip_cosine)
        return self.compacted(mesh)

    def editable(self, attributes: Floats, splits: int) -> HalfEdgeMesh:
        """A copy with (V, C) vertex attributes, and with spare rows for so many splits."""

        def grown(array: np.ndarray, more: int, dtype: type = np.int32) -> np.ndarray:
            made: np.ndarray = np.empty((len(array) + more, *array.shape[1:]), dtype)
            made[: len(array)] = array
            return made

        origins, count = self.faces.ravel(), len(attributes)
        return HalfEdgeMesh(
            attributes=grown(attributes, splits, np.float32),
            valences=grown(np.bincount(origins, minlength=count), splits),
            origins=grown(origins, 6 * splits),
            twins=grown(self.twins, 6 * splits),
            counts=np.array([count, len(origins), count]),
        )

    @classmethod
    def compacted(cls, mesh: HalfEdgeMesh) -> tuple[Self, Floats]:
        """An edited mesh's connectivity and vertex attributes, without the deleted rows."""
        live_vertices = mesh.valences[: mesh.counts[VERTEX_ROWS]] > 0
        live_edges = mesh.origins[: mesh.counts[HALF_EDGE_ROWS]] != DELETED
        edges = np.flatnonzero(live_edges)
        faces = (np.cumsum(live_vertices) - 1).take(mesh.origins.take(edges)).reshape(-1, 3)
        twins = (np.cumsum(live_edges) - 1).take(mesh.twins.take(edges))
        return cls(faces, twins), mesh.attributes.take(np.flatnonzero(live_vertices), axis=0)

    def reordered(self, positions: Floats) -> tuple[Self, Indices]:
        """Sort the mesh in Morton order of its (V, 3) positions, which renders faster.

        Returns:
            The new connectivity, and the old index of each of its vertices.
        """
        vertex_order = np.argsort(morton_codes(positions), kind="stable")
        faces = np.argsort(vertex_order)[self.faces]
        face_order = np.argsort(faces.min(1), kind="stable")
        edge_order = (3 * face_order[:, None] + np.arange(3)).ravel()
        new_edges = np.empty_like(edge_order)
        new_edges[edge_order] = np.arange(len(edge_order))
        return type(self)(faces[face_order], new_edges[self.twins[edge_order]]), vertex_order


def closed_surface(vertices: Floats, faces: Indices) -> tuple[Manifold, Indices]:
    """Weld a mesh's (V, 3) vertices, drop degenerate faces, and orient the rest outwards.

    Returns:
        The manifold, and the index in `vertices` of each of its vertices.
    """
    welded, first = group_equal_rows(vertices)
    faces = welded[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    _refuse(not len(faces), "has no face with an area")
    used, faces = np.unique(faces, return_inverse=True)
    faces = faces.reshape(-1, 3)
    points = vertices[first[used]].astype(float)
    inside_out = np.linalg.det((points - points.mean(0))[faces]).sum() < 0
    return Manifold.from_faces(faces[:, ::-1].copy() if inside_out else faces), first[used]


def _refuse(count: object, fault: str) -> None:
    """Raise if a fault occurs at all. Its description may have a ``{}`` for the count."""
    if count:
        raise InputError(
            f"remeshing needs a closed surface, but this mesh {fault.format(count)}; "
            "repair it, or start from `shape: sphere` or `shape: hull`"
        )
