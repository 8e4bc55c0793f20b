"""Passes over a whole mesh that choose which edges to split, collapse and flip."""

from typing import Any

import numpy as np

from ...compute.host import on_host
from ...compute.portable import HALF, portable
from ...compute.vectors import Vec3, cross, dot, lerp, sub
from .edits import (
    GONE,
    Editable,
    after,
    around,
    before,
    can_collapse,
    can_flip,
    collapse,
    flip,
    quad,
    split,
)

SIZE, NORMAL = 3, 4
"""The columns of the table after the position: the length that edges should have, and a normal."""
SHORT, LONG = 0.55, 1.45
"""Edges beyond these shares of that length are collapsed, and split."""


@portable
def _vector(mesh: Editable, vertex: int, column: int) -> Any:
    row = mesh.table
    return Vec3(row[vertex, column], row[vertex, column + 1], row[vertex, column + 2])


@portable
def _normal(a: Any, b: Any, c: Any) -> Any:
    return cross(sub(b, a), sub(c, a))


@portable
def _cosine(u: Any, v: Any) -> Any:
    return dot(u, v) / np.sqrt(np.float64(dot(u, u)) * dot(v, v) + 1e-300)


@portable
def _stretch(mesh: Editable, a: int, b: int) -> Any:
    """An edge's length over the one that it should have."""
    way = sub(_vector(mesh, a, 0), _vector(mesh, b, 0))
    return 2 * np.sqrt(dot(way, way)) / (mesh.table[a, SIZE] + mesh.table[b, SIZE])


@portable
def _folded(mesh: Editable, edge: int) -> Any:
    """Whether an edge's face looks the other way than its corners do."""
    a, b, c = mesh.origins[edge], mesh.origins[after(edge)], mesh.origins[before(edge)]
    own = _normal(_vector(mesh, a, 0), _vector(mesh, b, 0), _vector(mesh, c, 0))
    facing = dot(own, _vector(mesh, a, NORMAL)) + dot(own, _vector(mesh, b, NORMAL))
    return facing + dot(own, _vector(mesh, c, NORMAL)) < 0


@portable
def _harmless(mesh: Editable, edge: int, middle: Any) -> bool:
    """Whether the faces that stay round an edge's start keep their side when that moves."""
    vertex, spoke = mesh.origins[edge], edge
    here = _vector(mesh, vertex, 0)
    for _ in range(mesh.valences[vertex] - 2):
        spoke = around(mesh, spoke)
        b = _vector(mesh, mesh.origins[after(spoke)], 0)
        c = _vector(mesh, mesh.origins[before(spoke)], 0)
        if _cosine(_normal(here, b, c), _normal(middle, b, c)) < 0.2 and not _folded(mesh, spoke):
            return False
    return True


@portable
def _bulge(mesh: Editable, a: int, b: int) -> Any:
    """How far the middle of an edge lies below the arc that its ends' normals describe."""
    way = sub(_vector(mesh, b, 0), _vector(mesh, a, 0))
    return dot(way, sub(_vector(mesh, b, NORMAL), _vector(mesh, a, NORMAL))) / 8


@portable
def _lift(mesh: Editable, vertex: int, height: float) -> None:
    for axis in range(3):
        mesh.table[vertex, axis] += height * mesh.table[vertex, NORMAL + axis]


@on_host
def collapse_short(mesh: Editable, touched: Any) -> None:
    """Also the shortest edge of each folded face. A vertex takes part once in a pass."""
    for face in range(0, mesh.counts[1], 3):
        if mesh.origins[face] == GONE:
            continue
        edge, least = face, np.inf
        for own in range(face, face + 3):
            stretch = _stretch(mesh, mesh.origins[own], mesh.origins[after(own)])
            if stretch < least:
                edge, least = own, stretch
        a, b, _, _ = quad(mesh, edge)
        folded = _folded(mesh, edge)
        if touched[a] or touched[b] or (least >= SHORT and not folded):
            continue
        middle = lerp(_vector(mesh, a, 0), _vector(mesh, b, 0), HALF)
        safe = _harmless(mesh, edge, middle) and _harmless(mesh, mesh.twins[edge], middle)
        if (safe or folded or least < SHORT / 3) and can_collapse(mesh, edge):
            height = 0.0 if folded else _bulge(mesh, a, b)
            collapse(mesh, edge)
            _lift(mesh, a, height)
            touched[a] = True


@on_host
def stretches(mesh: Editable, found: Any) -> None:
    """Of one half-edge of each edge."""
    for edge in range(len(found)):
        if mesh.origins[edge] != GONE and edge < mesh.twins[edge]:
            found[edge] = _stretch(mesh, mesh.origins[edge], mesh.origins[after(edge)])


@on_host
def split_long(mesh: Editable, edges: Any, most: int) -> None:
    """Those of some edges that are still long, in order, while there is room."""
    for edge in edges:
        a, b, _, _ = quad(mesh, edge)
        if mesh.counts[2] < most and _stretch(mesh, a, b) > LONG:
            _lift(mesh, split(mesh, edge), _bulge(mesh, a, b))


@on_host
def flip_towards_six(mesh: Editable) -> None:
    """Wherever that brings valences nearer to six, and neither folds nor blunts the surface."""
    for edge in range(mesh.counts[1]):
        if mesh.origins[edge] == GONE or edge > mesh.twins[edge]:
            continue
        a, b, left, right = quad(mesh, edge)
        valences = mesh.valences
        if valences[a] + valences[b] - valences[left] - valences[right] <= 2:
            continue
        p, q = _vector(mesh, a, 0), _vector(mesh, b, 0)
        r, s = _vector(mesh, left, 0), _vector(mesh, right, 0)
        old = _cosine(_normal(p, q, r), _normal(q, p, s))
        new = _cosine(_normal(s, q, r), _normal(r, p, s))
        if new > min(old, 0.8) and can_flip(mesh, edge):
            flip(mesh, edge)
