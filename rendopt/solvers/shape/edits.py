"""Split, collapse and flip on a closed, oriented manifold. Each keeps it one, of the same genus.

Half-edge ``3 f + k`` leads from corner k of face f to the next corner. Each edit depends on the one
before, so they run on one CPU thread whatever the device.
"""

from typing import Any, NamedTuple

from ...compute.portable import i64, portable

GONE = -1


class Editable(NamedTuple):
    """Arrays with room to grow."""

    table: Any
    """float32 (vertices, columns): positions, and then whatever else each vertex carries."""
    valences: Any
    """int32 (vertices,): 0 for a vertex that is gone."""
    origins: Any
    twins: Any
    """int32 (half-edges,): the vertex that each leaves, and the opposite half-edge."""
    counts: Any
    """int64: vertices and half-edges so far, and how many vertices are not gone."""


@portable
def after(edge: int) -> int:
    return edge - 2 if edge % 3 == 2 else edge + 1


@portable
def before(edge: int) -> int:
    return edge + 2 if edge % 3 == 0 else edge - 1


@portable
def around(mesh: Editable, edge: int) -> Any:
    """The next half-edge that leaves the same vertex."""
    return mesh.twins[before(edge)]


@portable
def quad(mesh: Editable, edge: int) -> Any:
    """An edge's two ends, and the vertices across from it on its left and its right."""
    twin, origins = mesh.twins[edge], mesh.origins
    return origins[edge], origins[twin], origins[before(edge)], origins[before(twin)]


@portable
def _join(mesh: Editable, edge: int, other: int) -> None:
    mesh.twins[edge], mesh.twins[other] = other, edge


@portable
def _blend(mesh: Editable, into: int, a: int, b: int) -> None:
    for column in range(mesh.table.shape[1]):
        mesh.table[into, column] = (mesh.table[a, column] + mesh.table[b, column]) / 2


@portable
def _adjacent(mesh: Editable, edge: int, vertex: int) -> bool:
    """Whether the vertex that `edge` leaves is joined to another."""
    for _ in range(mesh.valences[mesh.origins[edge]]):
        if mesh.origins[after(edge)] == vertex:
            return True
        edge = around(mesh, edge)
    return False


@portable
def split(mesh: Editable, edge: int) -> int:
    """Put a new vertex in the middle of an edge, and return it."""
    twin, middle, new = mesh.twins[edge], mesh.counts[0], mesh.counts[1]
    a, b, left, right = quad(mesh, edge)
    _blend(mesh, middle, a, b)
    for side in range(2):
        own, end, apex = (twin, a, right) if side else (edge, b, left)
        face = new + 3 * side
        mesh.origins[face], mesh.origins[face + 1], mesh.origins[face + 2] = middle, end, apex
        mesh.origins[after(own)] = middle
        _join(mesh, face + 1, mesh.twins[after(own)])
        _join(mesh, face + 2, after(own))
        mesh.valences[apex] += 1
    _join(mesh, edge, new + 3)
    _join(mesh, twin, new)
    mesh.valences[middle] = 4
    mesh.counts[0], mesh.counts[1], mesh.counts[2] = middle + 1, new + 6, mesh.counts[2] + 1
    return i64(middle)


@portable
def can_collapse(mesh: Editable, edge: int) -> bool:
    """The ends may share no neighbour but the two across the edge, nor be of a tetrahedron."""
    a, _, left, right = quad(mesh, edge)
    if mesh.valences[left] <= 3 or mesh.valences[right] <= 3:
        return False
    spoke = edge
    for _ in range(mesh.valences[a] - 1):
        spoke = around(mesh, spoke)
        other = mesh.origins[after(spoke)]
        if other != left and other != right and _adjacent(mesh, mesh.twins[edge], other):
            return False
    return True


@portable
def collapse(mesh: Editable, edge: int) -> None:
    """Merge an edge's ends in its middle."""
    twin = spoke = mesh.twins[edge]
    a, b, left, right = quad(mesh, edge)
    _blend(mesh, a, a, b)
    for _ in range(mesh.valences[b]):
        mesh.origins[spoke], spoke = a, around(mesh, spoke)
    for own in (i64(edge), i64(twin)):
        _join(mesh, mesh.twins[after(own)], mesh.twins[before(own)])
        mesh.origins[own] = mesh.origins[after(own)] = mesh.origins[before(own)] = GONE
    mesh.valences[a], mesh.valences[b] = mesh.valences[a] + mesh.valences[b] - 4, 0
    mesh.valences[left] -= 1
    mesh.valences[right] -= 1
    mesh.counts[2] -= 1


@portable
def can_flip(mesh: Editable, edge: int) -> bool:
    _, _, left, right = quad(mesh, edge)
    return bool(left != right) and not _adjacent(mesh, before(edge), right)


@portable
def flip(mesh: Editable, edge: int) -> None:
    """Replace an edge by the other diagonal of its two faces."""
    twin = mesh.twins[edge]
    a, b, left, right = quad(mesh, edge)
    mesh.origins[edge], mesh.origins[twin] = right, left
    outer_left, outer_right = mesh.twins[before(edge)], mesh.twins[before(twin)]
    _join(mesh, edge, outer_right)
    _join(mesh, twin, outer_left)
    _join(mesh, before(edge), before(twin))
    mesh.valences[a] -= 1
    mesh.valences[b] -= 1
    mesh.valences[left] += 1
    mesh.valences[right] += 1
