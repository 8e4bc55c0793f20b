"""A batch of views as every kernel sees it, and the layout of its visibility buffer.

Screen space is a grid of samples, ``grid`` by ``grid`` to a pixel, with x to the right, y down and
sample centres at integers. A vertex in screen space is ``(x, y, inverse depth)``.

Inverse depth is linear across a triangle on screen. It is negative behind the camera, and every
formula holds with that sign, so triangles that pass behind the camera need no clipping. For an
orthographic camera, its place is taken by a value that falls linearly from 1 at the camera to 0
beyond the scene. Either way a larger value is nearer.

Model space is the space of `Frame.vertices`: the world, or a lone object's own frame.
"""

from typing import NamedTuple

from ....compute.arrays import at, present
from ....compute.portable import ONE, Array, f32, portable
from ....compute.scalars import bits_to_float, float_to_bits

FACE_BITS = 0xFFFFFFFF
"""The lower half of an entry in the visibility buffer."""
PADDING = 40
"""Unused elements at both ends of a buffer: branch-free code loads a neighbour before it finds
out that there is none."""


class Frame(NamedTuple):
    """The geometry, cameras and visibility buffer of some views of one size."""

    vertices: Array
    """float32 (V, 3): positions in model space."""
    projections: Array
    """float64 (views, 4, 3): the transposed matrices from model to homogeneous screen space."""
    depth_rows: Array
    """float64 (views, 4): from model space to inverse depth. Empty unless orthographic."""
    faces: Array
    """int32 (F, 3): rows of `vertices`."""
    face_materials: Array
    """int32 (F,): the material of each face."""
    screen_vertices: Array
    """float32 (views, V, 3): positions in screen space."""
    windows: Array
    """int64 (views, 4): the bounds of each view's vertices in samples, as -left, -top, right and
    bottom. With those signs, an atomic maximum widens every side."""
    visibility: Array
    """int64, indexed by `sample_index`: the visibility buffer.

    It holds a `pack_entry` for each sample, or 0 for the background. It is defined only within each
    view's `window` with a margin of one pixel.
    """
    visibility_halves: Array
    """The same memory as int32, of which a SIMD instruction takes twice as many."""
    vertex_count: int
    face_count: int
    material_count: int
    width: int
    height: int
    """The size of a view in pixels."""
    grid: int
    """Samples along each side of a pixel: 1, 2 or 4."""


class Rect(NamedTuple):
    """A half-open rectangle of pixels or samples."""

    left: int
    top: int
    right: int
    bottom: int


@portable
def window(frame: Frame, view: int, margin: int) -> Rect:
    """The pixels of a view that any triangle can cover, and `margin` more on each side."""
    i, grid = 4 * view, frame.grid
    return Rect(
        max(-at(frame.windows, i) // grid - margin, 0),
        max(-at(frame.windows, i + 1) // grid - margin, 0),
        min((at(frame.windows, i + 2) + grid - 1) // grid + margin, frame.width),
        min((at(frame.windows, i + 3) + grid - 1) // grid + margin, frame.height),
    )


@portable
def sample_index(frame: Frame, view: int, x: int, y: int) -> int:
    """The index of the sample at (x, y) in the visibility buffer, and in buffers like it.

    A row of samples is stored as `grid` runs, each with one sample of every pixel. The neighbours
    of a run on any one side are then a run too, so loops over them vectorise.
    """
    row = view * frame.height * frame.grid + y
    return PADDING + row * frame.width * frame.grid + index_in_row(frame, x)


@portable
def index_in_row(frame: Frame, x: int) -> int:
    """Where the sample in column `x` is stored within its row of samples."""
    return (x & frame.grid - 1) * frame.width + pixel_of(x, frame.grid)


@portable
def pixel_of(sample: int, grid: int) -> int:
    """The pixel coordinate of a sample coordinate: ``sample // grid``, for a grid of 1, 2 or 4."""
    return sample >> (grid >> 1)


@portable
def pack_entry(inv_depth: float, face: int) -> int:
    """An entry of the visibility buffer: the bits of inverse depth above the inverted face index.

    So the largest entry is the nearest surface and, among equally near ones, the first face.
    """
    return float_to_bits(f32(inv_depth)) << 32 | FACE_BITS - face


@portable
def entry_face(entry: int) -> int:
    """The face index in an entry of the visibility buffer."""
    return FACE_BITS - (entry & FACE_BITS)


@portable
def entry_inv_depth(entry: int) -> float:
    """The inverse depth in an entry of the visibility buffer: 0 for the background."""
    return bits_to_float(entry >> 32)


@portable
def inverse_w(frame: Frame, inv_depth: float) -> float:
    """One over a point's last homogeneous coordinate: its inverse depth, or 1 if orthographic."""
    return ONE if present(frame.depth_rows) else inv_depth
