"""Exact distances from points to a mesh, through a tree of boxes."""

import math
from typing import Any

import numpy as np

from ..compute.host import on_host
from ..compute.portable import portable
from ..compute.vectors import Vec3, cross, dot, scale, sub
from .topology import Floats, Indices, morton_codes


def surface_distance(
    first: tuple[Floats, Indices], second: tuple[Floats, Indices]
) -> dict[str, float]:
    """From each mesh's vertices to the other's surface, with both directions counting alike."""
    ways = [distances(a[np.unique(own)], *b) for (a, own), b in ((first, second), (second, first))]
    return {
        "rms": math.sqrt(np.mean([np.square(way).mean() for way in ways])),
        "mean": float(np.mean([way.mean() for way in ways])),
        "max": float(max(way.max() for way in ways)),
    }


def distances(points: Floats, vertices: Floats, faces: Indices) -> Floats:
    corners = vertices.astype(float)[faces]
    corners = corners[np.argsort(morton_codes(corners.mean(1)))]
    # Node n has the children 2n and 2n + 1, and each leaf is a triangle.
    leaves = 1 << (len(corners) - 1).bit_length()
    boxes = np.full((2 * leaves, 6), np.inf)
    boxes[leaves : leaves + len(corners)] = np.hstack([corners.min(1), -corners.max(1)])
    for level in (leaves >> k for k in range(1, leaves.bit_length())):
        boxes[level : 2 * level] = boxes[2 * level : 4 * level].reshape(-1, 2, 6).min(1)
    found, stack = np.empty(len(points)), np.empty(128, np.int64)
    _nearest(points.astype(float), corners, boxes, stack, found)
    return np.sqrt(found)


@portable
def _row(table: Any, row: int) -> Any:
    return Vec3(table[row, 0], table[row, 1], table[row, 2])


@portable
def _to_box(point: Any, boxes: Any, node: int) -> float:
    total = 0.0
    for axis in range(3):
        gap = max(boxes[node, axis] - point[axis], boxes[node, 3 + axis] + point[axis], 0.0)
        total += gap * gap
    return total


@portable
def _to_triangle(point: Any, a: Any, b: Any, c: Any) -> Any:
    """The squared distance: to its plane if the point lies over it, or else to an edge."""
    normal, best, over = cross(sub(b, a), sub(c, a)), np.inf, True
    for start, end in ((a, b), (b, c), (c, a)):
        edge, offset = sub(end, start), sub(point, start)
        over &= dot(cross(edge, offset), normal) > 0
        gap = sub(
            offset, scale(edge, min(max(dot(offset, edge) / (dot(edge, edge) + 1e-300), 0), 1))
        )
        best = min(best, dot(gap, gap))
    return dot(sub(point, a), normal) ** 2 / dot(normal, normal) if over else best


@on_host
def _nearest(points: Any, corners: Any, boxes: Any, stack: Any, found: Any) -> None:
    leaves = len(boxes) // 2
    for k in range(len(points)):
        point, best, depth = _row(points, k), np.inf, 1
        stack[0] = 1
        while depth:
            depth -= 1
            node = stack[depth]
            if _to_box(point, boxes, node) >= best:
                continue
            if node >= leaves:
                own = corners[node - leaves]
                best = min(best, _to_triangle(point, _row(own, 0), _row(own, 1), _row(own, 2)))
                continue
            nearer = int(_to_box(point, boxes, 2 * node + 1) < _to_box(point, boxes, 2 * node))
            stack[depth], stack[depth + 1] = 2 * node + 1 - nearer, 2 * node + nearer
            depth += 2
        found[k] = best
