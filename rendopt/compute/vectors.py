"""Vector arithmetic and array access. Results have the precision of the arguments."""

from typing import Any, NamedTuple

import numpy as np

from .portable import Array, accumulate, f32, f64, i64, portable, u64

SLOT_PADDING = 16
"""Rows between the copies of a gradient, so that no two threads write to one cache line."""


class Vec3(NamedTuple):
    x: float
    y: float
    z: float


class Triple(NamedTuple):
    """One value for each corner of a triangle."""

    a: Any
    b: Any
    c: Any


@portable
def at(array: Array, index: int) -> Any:
    """``array[index]``. The unsigned index spares Numba's test for a negative one."""
    return array[u64(index)]


@portable
def present(array: Array) -> bool:
    """Whether an optional array was given. On CUDA an empty one is passed with one element."""
    return len(array) > 1


@portable
def load(array: Array, row: int) -> Vec3:
    i = 3 * i64(row)
    return Vec3(array[u64(i)], array[u64(i + 1)], array[u64(i + 2)])


@portable
def store(array: Array, row: int, v: Vec3) -> None:
    i = 3 * row
    array[u64(i)] = v.x
    array[u64(i + 1)] = v.y
    array[u64(i + 2)] = v.z


@portable
def load_planar(array: Array, index: int, plane: int) -> Vec3:
    """From three planes of `plane` numbers each."""
    return Vec3(at(array, index), at(array, index + plane), at(array, index + 2 * plane))


@portable
def store_planar(array: Array, index: int, plane: int, v: Vec3) -> None:
    array[u64(index)] = v.x
    array[u64(index + plane)] = v.y
    array[u64(index + 2 * plane)] = v.z


@portable
def slot_start(slot: int, rows: int) -> int:
    """The first row of one copy of a gradient that has `rows` rows."""
    return slot * (rows + SLOT_PADDING)


@portable
def scatter(array: Array, row: int, v: Vec3) -> None:
    i = 3 * row
    accumulate(array, u64(i), v.x)
    accumulate(array, u64(i + 1), v.y)
    accumulate(array, u64(i + 2), v.z)


@portable
def corners(faces: Array, face: int, first: int) -> Triple:
    """A face's three row numbers, in a table whose rows start at `first`."""
    i = 3 * face
    return Triple(
        first + i64(faces[u64(i)]), first + i64(faces[u64(i + 1)]), first + i64(faces[u64(i + 2)])
    )


@portable
def gather(array: Array, rows: Triple) -> Triple:
    return Triple(load(array, rows.a), load(array, rows.b), load(array, rows.c))


@portable
def least(a: Any, b: Any) -> Any:
    """`min`, without its care for NaN, and so one instruction."""
    return a if a < b else b


@portable
def most(a: Any, b: Any) -> Any:
    return a if a > b else b


@portable
def add(u: Vec3, v: Vec3) -> Vec3:
    return Vec3(u.x + v.x, u.y + v.y, u.z + v.z)


@portable
def sub(u: Vec3, v: Vec3) -> Vec3:
    return Vec3(u.x - v.x, u.y - v.y, u.z - v.z)


@portable
def mul(u: Vec3, v: Vec3) -> Vec3:
    return Vec3(u.x * v.x, u.y * v.y, u.z * v.z)


@portable
def scale(v: Vec3, k: float) -> Vec3:
    return Vec3(v.x * k, v.y * k, v.z * k)


@portable
def dot(u: Vec3, v: Vec3) -> float:
    return u.x * v.x + u.y * v.y + u.z * v.z


@portable
def cross(u: Vec3, v: Vec3) -> Vec3:
    return Vec3(u.y * v.z - u.z * v.y, u.z * v.x - u.x * v.z, u.x * v.y - u.y * v.x)


@portable
def lerp(u: Vec3, v: Vec3, t: float) -> Vec3:
    return Vec3(u.x + (v.x - u.x) * t, u.y + (v.y - u.y) * t, u.z + (v.z - u.z) * t)


@portable
def double(v: Vec3) -> Vec3:
    return Vec3(f64(v.x), f64(v.y), f64(v.z))


@portable
def interpolate(values: Triple, weights: Vec3) -> Vec3:
    """Blend three vectors. Three equal ones come back exactly."""
    along_b = scale(sub(values.b, values.a), weights.y)
    along_c = scale(sub(values.c, values.a), weights.z)
    return add(values.a, add(along_b, along_c))


@portable
def interpolate_adjoint(array: Array, rows: Triple, weights: Vec3, adjoint: Vec3) -> None:
    scatter(array, rows.a, scale(adjoint, weights.x))
    scatter(array, rows.b, scale(adjoint, weights.y))
    scatter(array, rows.c, scale(adjoint, weights.z))


@portable
def float_bits(value: float) -> int:
    """The bits of a float32. Positive floats and their bits sort alike."""
    return i64(np.float32(value).view(np.int32))


@portable
def bits_float(bits: int) -> float:
    return f32(np.int32(bits).view(np.float32))
