"""Edge split, collapse and flip on a half-edge mesh.

The mesh is a closed, oriented manifold, and each edit keeps it one, of the same genus. Half-edge
``3 f + k`` leads from corner k of face f to the next corner, so only twins need storing. Arguments
called `edge` are half-edges. Each edit depends on the one before, so they run on one CPU thread
whatever the device.
"""

from typing import Any, NamedTuple

from ...compute.portable import i64, portable

DELETED = -1
"""The origin of a half-edge whose face a collapse has removed."""
POSITION, TARGET_LENGTH, NORMAL = 0, 3, 4
"""The columns of `HalfEdgeMesh.attributes` at which a vertex's position (3 numbers), its target
edge length (1) and its unit normal (3) begin. Any further columns are only interpolated."""
VERTEX_ROWS, HALF_EDGE_ROWS, LIVE_VERTICES = range(3)
"""The entries of `HalfEdgeMesh.counts`: the rows that have been used so far, deleted ones included,
and the number of vertices that are not deleted."""


class HalfEdgeMesh(NamedTuple):
    """A mesh that is edited in place. Its arrays have spare rows at the end, for splits."""

    attributes: Any
    """float32 (V, C): what each vertex carries. An edit gives a new vertex the mean of two."""
    valences: Any
    """int32 (V,): the size of each vertex's one-ring, or 0 if the vertex is deleted."""
    origins: Any
    """int32 (3 F,): the vertex that each half-edge leaves, or `DELETED`."""
    twins: Any
    """int32 (3 F,): the opposite half-edge of each."""
    counts: Any
    """int64 (3,), indexed by `VERTEX_ROWS`, `HALF_EDGE_ROWS` and `LIVE_VERTICES`."""


@portable
def next_edge(edge: int) -> int:
    """The half-edge that follows in the same face."""
    return edge - 2 if edge % 3 == 2 else edge + 1


@portable
def prev_edge(edge: int) -> int:
    """The half-edge that comes before in the same face."""
    return edge + 2 if edge % 3 == 0 else edge - 1


@portable
def next_spoke(mesh: HalfEdgeMesh, edge: int) -> Any:
    """The next half-edge that leaves the same vertex, counter-clockwise round its one-ring."""
    return mesh.twins[prev_edge(edge)]


@portable
def quad(mesh: HalfEdgeMesh, edge: int) -> Any:
    """The vertices of an edge's two faces: its origin, its tip, and the left and right apexes."""
    twin, origins = mesh.twins[edge], mesh.origins
    return origins[edge], origins[twin], origins[prev_edge(edge)], origins[prev_edge(twin)]


@portable
def _make_twins(mesh: HalfEdgeMesh, edge: int, other: int) -> None:
    mesh.twins[edge], mesh.twins[other] = other, edge


@portable
def _average(mesh: HalfEdgeMesh, into: int, a: int, b: int) -> None:
    """Give vertex `into` the mean attributes of vertices `a` and `b`."""
    rows = mesh.attributes
    for column in range(rows.shape[1]):
        rows[into, column] = (rows[a, column] + rows[b, column]) / 2


@portable
def _in_one_ring(mesh: HalfEdgeMesh, edge: int, vertex: int) -> bool:
    """Whether `vertex` is a neighbour of the origin of `edge`."""
    for _ in range(mesh.valences[mesh.origins[edge]]):
        if mesh.origins[next_edge(edge)] == vertex:
            return True
        edge = next_spoke(mesh, edge)
    return False


@portable
def split(mesh: HalfEdgeMesh, edge: int) -> int:
    """Put a new vertex at an edge's midpoint, and return it. It takes 6 new half-edges."""
    twin = mesh.twins[edge]
    middle, first_new = mesh.counts[VERTEX_ROWS], mesh.counts[HALF_EDGE_ROWS]
    a, b, left, right = quad(mesh, edge)
    _average(mesh, middle, a, b)
    for side in range(2):
        # The old face keeps the half at its half-edge's origin, and a new face takes the other.
        halved, tip, apex = (twin, a, right) if side else (edge, b, left)
        new = first_new + 3 * side
        mesh.origins[new], mesh.origins[new + 1], mesh.origins[new + 2] = middle, tip, apex
        mesh.origins[next_edge(halved)] = middle
        _make_twins(mesh, new + 1, mesh.twins[next_edge(halved)])
        _make_twins(mesh, new + 2, next_edge(halved))
        mesh.valences[apex] += 1
    _make_twins(mesh, edge, first_new + 3)
    _make_twins(mesh, twin, first_new)
    mesh.valences[middle] = 4
    mesh.counts[VERTEX_ROWS] += 1
    mesh.counts[HALF_EDGE_ROWS] += 6
    mesh.counts[LIVE_VERTICES] += 1
    return i64(middle)


@portable
def can_collapse(mesh: HalfEdgeMesh, edge: int) -> bool:
    """Whether a collapse keeps the mesh a manifold: the link condition.

    The edge's ends may share no neighbour but the two apexes, and each apex must keep three
    neighbours, which rules out a tetrahedron.
    """
    a, _, left, right = quad(mesh, edge)
    if mesh.valences[left] <= 3 or mesh.valences[right] <= 3:
        return False
    spoke = edge
    for _ in range(mesh.valences[a] - 1):
        spoke = next_spoke(mesh, spoke)
        other = mesh.origins[next_edge(spoke)]
        if other != left and other != right and _in_one_ring(mesh, mesh.twins[edge], other):
            return False
    return True


@portable
def collapse(mesh: HalfEdgeMesh, edge: int) -> None:
    """Move an edge's origin to its midpoint, and delete its tip and its two faces."""
    twin = spoke = mesh.twins[edge]
    a, b, left, right = quad(mesh, edge)
    _average(mesh, a, a, b)
    for _ in range(mesh.valences[b]):
        mesh.origins[spoke] = a
        spoke = next_spoke(mesh, spoke)
    for gone in (i64(edge), i64(twin)):
        _make_twins(mesh, mesh.twins[next_edge(gone)], mesh.twins[prev_edge(gone)])
        mesh.origins[gone] = mesh.origins[next_edge(gone)] = mesh.origins[prev_edge(gone)] = DELETED
    mesh.valences[a] += mesh.valences[b] - 4
    mesh.valences[b] = 0
    mesh.valences[left] -= 1
    mesh.valences[right] -= 1
    mesh.counts[LIVE_VERTICES] -= 1


@portable
def can_flip(mesh: HalfEdgeMesh, edge: int) -> bool:
    """Whether a flip keeps the mesh a manifold: the apexes differ and share no edge yet."""
    _, _, left, right = quad(mesh, edge)
    return bool(left != right) and not _in_one_ring(mesh, prev_edge(edge), right)


@portable
def flip(mesh: HalfEdgeMesh, edge: int) -> None:
    """Replace an edge by the other diagonal of its two faces."""
    twin = mesh.twins[edge]
    a, b, left, right = quad(mesh, edge)
    mesh.origins[edge], mesh.origins[twin] = right, left
    outer_left, outer_right = mesh.twins[prev_edge(edge)], mesh.twins[prev_edge(twin)]
    _make_twins(mesh, edge, outer_right)
    _make_twins(mesh, twin, outer_left)
    _make_twins(mesh, prev_edge(edge), prev_edge(twin))
    mesh.valences[a] -= 1
    mesh.valences[b] -= 1
    mesh.valences[left] += 1
    mesh.valences[right] += 1
