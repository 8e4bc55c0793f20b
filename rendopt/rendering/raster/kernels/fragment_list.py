"""Kernels over the list of fragments, the covered samples, so that torch can shade only those.

An item is a pixel row. The values of n fragments are stored planar, with shape (3, n).
"""

from typing import NamedTuple

from ....compute.arrays import at, load_planar, present, store_planar
from ....compute.atomics import atomic_increment
from ....compute.portable import Array, ThreadBlock, i64, portable, u64
from .frame import Frame, entry_face, pixel_of, sample_index, window
from .image_adjoint import adjoint_at
from .shading import Surface, SurfaceAdjoint, value_adjoint, value_at
from .triangle import intersect


class FragmentList(NamedTuple):
    """The covered samples of a frame, grouped by view and pixel row as in a CSR matrix."""

    starts: Array
    """int64 (views * height + 1,): the index of the first fragment in each pixel row."""
    columns: Array
    rows: Array
    """int32 (n,): each fragment's x and y in screen space."""


class Transfer(NamedTuple):
    """The two arrays between which a kernel moves the fragments' values or adjoints."""

    planes: Array
    """float32 (3, n)."""
    image: Array
    """The samples for `scatter_values`, the image adjoint for `gather_adjoint`; else unused."""


@portable
def list_fragments(item: int, block: ThreadBlock, frame: Frame, out: FragmentList) -> None:
    """Advance each row's cursor in `starts` by its number of covered samples.

    If `columns` and `rows` are present, each sample is also written to them at the cursor. So a
    first launch without them counts the fragments, and a second lists them.
    """
    view, y = item // frame.height, item % frame.height
    area, grid = window(frame, view, 0), frame.grid
    if not area.top <= y < area.bottom:
        return
    for row in range(y * grid, (y + 1) * grid):
        for column in range(area.left * grid + block.thread, area.right * grid, block.size):
            if at(frame.visibility, sample_index(frame, view, column, row)):
                n = u64(_advance(out.starts, item, block))
                if present(out.columns):
                    out.columns[n] = column
                    out.rows[n] = row


@portable
def interpolate_values(
    item: int, block: ThreadBlock, frame: Frame, frags: FragmentList, surface: Surface, io: Transfer
) -> None:
    """Write the surface's value at each fragment to `planes`."""
    view = item // frame.height
    for n in range(at(frags.starts, item) + block.thread, at(frags.starts, item + 1), block.size):
        x, y = i64(at(frags.columns, n)), i64(at(frags.rows, n))
        face = entry_face(at(frame.visibility, sample_index(frame, view, x, y)))
        hit = intersect(frame, view, face, x, y)
        store_planar(io.planes, n, len(io.planes) // 3, value_at(frame, surface, face, hit))


@portable
def interpolate_values_adjoint(
    item: int,
    block: ThreadBlock,
    frame: Frame,
    frags: FragmentList,
    surface: Surface,
    out: SurfaceAdjoint,
) -> None:
    """Carry the fragments' (3, n) adjoint to the surface's values and texels."""
    view = item // frame.height
    for n in range(at(frags.starts, item) + block.thread, at(frags.starts, item + 1), block.size):
        x, y = i64(at(frags.columns, n)), i64(at(frags.rows, n))
        face = entry_face(at(frame.visibility, sample_index(frame, view, x, y)))
        hit = intersect(frame, view, face, x, y)
        adjoint = load_planar(out.incoming, n, len(out.incoming) // 3)
        value_adjoint(frame, surface, face, hit, adjoint, out, block.slot)


@portable
def scatter_values(
    item: int, block: ThreadBlock, frame: Frame, frags: FragmentList, io: Transfer
) -> None:
    """Copy each fragment's value to its sample in `image`, a `shading.Image.samples`."""
    view = item // frame.height
    for n in range(at(frags.starts, item) + block.thread, at(frags.starts, item + 1), block.size):
        index = sample_index(frame, view, i64(at(frags.columns, n)), i64(at(frags.rows, n)))
        value = load_planar(io.planes, n, len(io.planes) // 3)
        store_planar(io.image, index, len(frame.visibility), value)


@portable
def gather_adjoint(
    item: int, block: ThreadBlock, frame: Frame, frags: FragmentList, io: Transfer
) -> None:
    """Give each fragment the image adjoint of its pixel."""
    for n in range(at(frags.starts, item) + block.thread, at(frags.starts, item + 1), block.size):
        x = pixel_of(i64(at(frags.columns, n)), frame.grid)
        store_planar(io.planes, n, len(io.planes) // 3, adjoint_at(frame, io.image, item, x).value)


@portable
def _advance(cursors: Array, item: int, block: ThreadBlock) -> int:
    """Return a row's cursor and increment it.

    A lone thread needs no atomic, which would stall on its neighbours' cache line.
    """
    if block.size > 1:
        return atomic_increment(cursors, item)
    cursors[u64(item)] += 1
    return i64(at(cursors, item)) - 1
