"""Arithmetic on 3-vectors for kernels. Results have the precision of the arguments."""

from typing import Any, NamedTuple

from .portable import f64, portable


class Vec3(NamedTuple):
    """A point, direction, colour or set of barycentric weights."""

    x: float
    y: float
    z: float


class Triple(NamedTuple):
    """One value for each corner of a triangle."""

    a: Any
    b: Any
    c: Any


@portable
def add(u: Vec3, v: Vec3) -> Vec3:
    """The sum ``u + v``."""
    return Vec3(u.x + v.x, u.y + v.y, u.z + v.z)


@portable
def sub(u: Vec3, v: Vec3) -> Vec3:
    """The difference ``u - v``."""
    return Vec3(u.x - v.x, u.y - v.y, u.z - v.z)


@portable
def mul(u: Vec3, v: Vec3) -> Vec3:
    """The elementwise product."""
    return Vec3(u.x * v.x, u.y * v.y, u.z * v.z)


@portable
def scale(v: Vec3, k: float) -> Vec3:
    """The product of a vector and a number."""
    return Vec3(v.x * k, v.y * k, v.z * k)


@portable
def dot(u: Vec3, v: Vec3) -> float:
    """The dot product."""
    return u.x * v.x + u.y * v.y + u.z * v.z


@portable
def cross(u: Vec3, v: Vec3) -> Vec3:
    """The right-handed cross product."""
    return Vec3(u.y * v.z - u.z * v.y, u.z * v.x - u.x * v.z, u.x * v.y - u.y * v.x)


@portable
def lerp(u: Vec3, v: Vec3, t: float) -> Vec3:
    """Linear interpolation, from `u` at 0 to `v` at 1."""
    return Vec3(u.x + (v.x - u.x) * t, u.y + (v.y - u.y) * t, u.z + (v.z - u.z) * t)


@portable
def double(v: Vec3) -> Vec3:
    """The vector in double precision."""
    return Vec3(f64(v.x), f64(v.y), f64(v.z))


@portable
def interpolate(values: Triple, weights: Vec3) -> Vec3:
    """Barycentric interpolation of three vectors. Three equal ones come back exactly."""
    along_b = scale(sub(values.b, values.a), weights.y)
    along_c = scale(sub(values.c, values.a), weights.z)
    return add(values.a, add(along_b, along_c))
