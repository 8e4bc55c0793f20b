"""Loads and stores on the flat arrays that kernels see. None of them checks bounds."""

from typing import Any

from .portable import Array, i64, portable, u64
from .vectors import Triple, Vec3


@portable
def at(array: Array, index: int) -> Any:
    """Load ``array[index]``. The unsigned index spares Numba's test for a negative one."""
    return array[u64(index)]


@portable
def present(array: Array) -> bool:
    """Whether an optional array was given. On CUDA an empty one is passed with one element."""
    return len(array) > 1


@portable
def load(array: Array, row: int) -> Vec3:
    """Load a row of an (n, 3) array."""
    i = 3 * i64(row)
    return Vec3(array[u64(i)], array[u64(i + 1)], array[u64(i + 2)])


@portable
def store(array: Array, row: int, v: Vec3) -> None:
    """Store a row of an (n, 3) array."""
    i = 3 * row
    array[u64(i)] = v.x
    array[u64(i + 1)] = v.y
    array[u64(i + 2)] = v.z


@portable
def load_planar(array: Array, index: int, plane: int) -> Vec3:
    """Load a vector whose components lie `plane` elements apart, as in a (3, plane) array."""
    return Vec3(at(array, index), at(array, index + plane), at(array, index + 2 * plane))


@portable
def store_planar(array: Array, index: int, plane: int, v: Vec3) -> None:
    """Store a vector with its components `plane` elements apart."""
    array[u64(index)] = v.x
    array[u64(index + plane)] = v.y
    array[u64(index + 2 * plane)] = v.z


@portable
def corners(faces: Array, face: int, first: int) -> Triple:
    """The three indices of a face in an (F, 3) array, each offset by `first`."""
    i = 3 * face
    a, b, c = faces[u64(i)], faces[u64(i + 1)], faces[u64(i + 2)]
    return Triple(first + i64(a), first + i64(b), first + i64(c))


@portable
def gather(array: Array, rows: Triple) -> Triple:
    """Load three rows of an (n, 3) array."""
    return Triple(load(array, rows.a), load(array, rows.b), load(array, rows.c))
