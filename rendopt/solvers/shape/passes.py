"""Passes over a whole half-edge mesh that choose which edges to collapse, split and flip.

An edge's stretch is its length over the mean target edge length of its ends. `RemeshOptions`
explains the thresholds that the passes take.
"""

from typing import Any

import numpy as np

from ...compute.cpu import on_host
from ...compute.portable import HALF, portable
from ...compute.vectors import Vec3, cross, dot, lerp, sub
from . import edits
from .edits import DELETED, NORMAL, POSITION, TARGET_LENGTH, HalfEdgeMesh, next_edge, quad


@portable
def _vector(mesh: HalfEdgeMesh, vertex: int, column: int = POSITION) -> Any:
    """A vertex's position, or the three attributes that begin at another column."""
    rows = mesh.attributes
    return Vec3(rows[vertex, column], rows[vertex, column + 1], rows[vertex, column + 2])


@portable
def _face(mesh: HalfEdgeMesh, edge: int, column: int = POSITION) -> Any:
    """That vector at each corner of a half-edge's face, starting from its origin."""
    a, b, c = mesh.origins[edge], mesh.origins[next_edge(edge)], mesh.origins[edits.prev_edge(edge)]
    return _vector(mesh, a, column), _vector(mesh, b, column), _vector(mesh, c, column)


@portable
def _normal(a: Any, b: Any, c: Any) -> Any:
    """The normal of a counter-clockwise triangle, as long as twice its area."""
    return cross(sub(b, a), sub(c, a))


@portable
def _cosine(u: Any, v: Any) -> Any:
    """The cosine of the angle between two vectors, or 0 if either is zero."""
    return dot(u, v) / np.sqrt(np.float64(dot(u, u)) * dot(v, v) + 1e-300)


@portable
def _stretch(mesh: HalfEdgeMesh, edge: int) -> Any:
    a, b = mesh.origins[edge], mesh.origins[next_edge(edge)]
    chord = sub(_vector(mesh, a), _vector(mesh, b))
    targets = mesh.attributes[a, TARGET_LENGTH] + mesh.attributes[b, TARGET_LENGTH]
    return 2 * np.sqrt(dot(chord, chord)) / targets


@portable
def _is_folded(mesh: HalfEdgeMesh, edge: int) -> Any:
    """Whether the normal of a half-edge's face opposes the sum of its vertices' normals."""
    normal = _normal(*_face(mesh, edge))
    at_a, at_b, at_c = _face(mesh, edge, NORMAL)
    return dot(normal, at_a) + dot(normal, at_b) + dot(normal, at_c) < 0


@portable
def _folds_a_face(mesh: HalfEdgeMesh, edge: int, middle: Any, least_cosine: float) -> bool:
    """Whether collapsing an edge into `middle` turns an unfolded face round its origin too far."""
    spoke = edge
    for _ in range(mesh.valences[mesh.origins[edge]] - 2):  # The edge's two faces vanish.
        spoke = edits.next_spoke(mesh, spoke)
        p, q, r = _face(mesh, spoke)
        turn = _cosine(_normal(p, q, r), _normal(middle, q, r))
        if turn < least_cosine and not _is_folded(mesh, spoke):
            return True
    return False


@portable
def _sagitta(mesh: HalfEdgeMesh, a: int, b: int) -> Any:
    """How far the midpoint of two vertices lies below the arc that their normals describe."""
    chord = sub(_vector(mesh, b), _vector(mesh, a))
    return dot(chord, sub(_vector(mesh, b, NORMAL), _vector(mesh, a, NORMAL))) / 8


@portable
def _lift(mesh: HalfEdgeMesh, vertex: int, height: float) -> None:
    """Move a vertex along its normal. Left at midpoints, new vertices would shrink the surface."""
    for axis in range(3):
        mesh.attributes[vertex, POSITION + axis] += height * mesh.attributes[vertex, NORMAL + axis]


@on_host
def collapse_short(
    mesh: HalfEdgeMesh, merged: Any, below: float, force_below: float, least_cosine: float
) -> None:
    """Collapse the least stretched edge of each face, if it is too short or the face is folded.

    `merged` is bool (V,), all false at first. It marks the vertices that have taken part in a
    collapse, which each does at most once in a pass.
    """
    for first in range(0, mesh.counts[edits.HALF_EDGE_ROWS], 3):
        if mesh.origins[first] == DELETED:
            continue
        edge, least = first, np.inf
        for side in range(first, first + 3):
            stretch = _stretch(mesh, side)
            if stretch < least:
                edge, least = side, stretch
        a, b, _, _ = quad(mesh, edge)
        folded = _is_folded(mesh, edge)
        if merged[a] or merged[b] or (least >= below and not folded):
            continue
        middle = lerp(_vector(mesh, a), _vector(mesh, b), HALF)
        harmful = _folds_a_face(mesh, edge, middle, least_cosine)
        harmful = harmful or _folds_a_face(mesh, mesh.twins[edge], middle, least_cosine)
        if (not harmful or folded or least < force_below) and edits.can_collapse(mesh, edge):
            height = 0.0 if folded else _sagitta(mesh, a, b)
            edits.collapse(mesh, edge)
            _lift(mesh, a, height)
            merged[a] = True


@on_host
def measure_stretches(mesh: HalfEdgeMesh, stretches: Any) -> None:
    """Write each edge's stretch into float32 (3 F,) `stretches`, at the lower of its half-edges."""
    for edge in range(len(stretches)):
        if mesh.origins[edge] != DELETED and edge < mesh.twins[edge]:
            stretches[edge] = _stretch(mesh, edge)


@on_host
def split_long(mesh: HalfEdgeMesh, edges: Any, above: float, max_vertices: int) -> None:
    """Split in order those of `edges` that are still too long, while the budget lasts."""
    for edge in edges:
        a, b, _, _ = quad(mesh, edge)
        if mesh.counts[edits.LIVE_VERTICES] < max_vertices and _stretch(mesh, edge) > above:
            _lift(mesh, edits.split(mesh, edge), _sagitta(mesh, a, b))


@on_host
def equalize_valences(mesh: HalfEdgeMesh, least_cosine: float) -> None:
    """Flip each edge for which that brings valences nearer to six and makes no crease."""
    for edge in range(mesh.counts[edits.HALF_EDGE_ROWS]):
        if mesh.origins[edge] == DELETED or edge > mesh.twins[edge]:
            continue
        a, b, left, right = quad(mesh, edge)
        # A flip changes the sum of the squared deviations from six by 4 - 2 * imbalance.
        imbalance = mesh.valences[a] + mesh.valences[b] - mesh.valences[left] - mesh.valences[right]
        if imbalance <= 2:
            continue
        p, q, r, s = _vector(mesh, a), _vector(mesh, b), _vector(mesh, left), _vector(mesh, right)
        old_dihedral = _cosine(_normal(p, q, r), _normal(q, p, s))
        new_dihedral = _cosine(_normal(s, q, r), _normal(r, p, s))
        if new_dihedral > min(old_dihedral, least_cosine) and edits.can_flip(mesh, edge):
            edits.flip(mesh, edge)
