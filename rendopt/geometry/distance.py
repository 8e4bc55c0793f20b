"""Exact distances from points to a mesh, through a bounding volume hierarchy."""

import math
from typing import Any

import numpy as np

from ..compute.arrays import load
from ..compute.cpu import on_host
from ..compute.portable import portable
from ..compute.vectors import cross, dot, scale, sub
from .topology import Floats, Indices, morton_codes


def surface_distance(
    first: tuple[Floats, Indices], second: tuple[Floats, Indices]
) -> dict[str, float]:
    """The symmetric distance between two meshes, each (V, 3) vertices and (F, 3) faces.

    It is measured from each mesh's used vertices to the other's surface, in the meshes' units,
    with both directions counting alike. `mean` is a Chamfer distance, `rms` is its quadratic form,
    and `max` is the Hausdorff distance as sampled at the vertices.
    """
    pairs = (first, second), (second, first)
    ways = [distances(vertices[np.unique(faces)], *other) for (vertices, faces), other in pairs]
    return {
        "rms": math.sqrt(np.mean([np.square(way).mean() for way in ways])),
        "mean": float(np.mean([way.mean() for way in ways])),
        "max": float(max(way.max() for way in ways)),
    }


def distances(points: Floats, vertices: Floats, faces: Indices) -> Floats:
    """The (N,) unsigned distances from (N, 3) points to a mesh's nearest triangle."""
    corners = vertices.astype(float)[faces]
    corners = corners[np.argsort(morton_codes(corners.mean(1)))]
    # Node n has the children 2n and 2n + 1, and each leaf is a triangle. A box is its minimum
    # and its negated maximum, so that one `min` merges two, and an infinite one is empty.
    leaves = 1 << (len(corners) - 1).bit_length()
    boxes = np.full((2 * leaves, 6), np.inf)
    boxes[leaves : leaves + len(corners)] = np.hstack([corners.min(1), -corners.max(1)])
    for level in (leaves >> k for k in range(1, leaves.bit_length())):
        boxes[level : 2 * level] = boxes[2 * level : 4 * level].reshape(-1, 2, 6).min(1)
    squared = np.empty(len(points))
    stack = np.empty(leaves.bit_length() + 1, np.int64)  # A node waits for each level of the tree.
    _nearest(points.astype(float).ravel(), corners.ravel(), boxes, stack, squared)
    return np.sqrt(squared)


@portable
def _to_box(point: Any, boxes: Any, node: int) -> float:
    """The squared distance from a point to a node's box."""
    total = 0.0
    for axis in range(3):
        gap = max(boxes[node, axis] - point[axis], boxes[node, 3 + axis] + point[axis], 0.0)
        total += gap * gap
    return total


@portable
def _to_triangle(point: Any, a: Any, b: Any, c: Any) -> Any:
    """The squared distance to a triangle: to its plane from over it, and else to an edge."""
    normal = cross(sub(b, a), sub(c, a))
    best = np.inf
    over = True
    for start, end in ((a, b), (b, c), (c, a)):
        edge, offset = sub(end, start), sub(point, start)
        over &= dot(cross(edge, offset), normal) > 0
        along = dot(offset, edge) / (dot(edge, edge) + 1e-300)
        gap = sub(offset, scale(edge, min(max(along, 0), 1)))
        best = min(best, dot(gap, gap))
    return dot(sub(point, a), normal) ** 2 / dot(normal, normal) if over else best


@on_host
def _nearest(points: Any, corners: Any, boxes: Any, stack: Any, squared: Any) -> None:
    """Write each point's squared distance. The search is depth first, nearer child first."""
    leaves = len(boxes) // 2
    for k in range(len(squared)):
        point = load(points, k)
        squared[k] = np.inf
        stack[0] = depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            if _to_box(point, boxes, node) >= squared[k]:
                continue
            if node >= leaves:
                row = 3 * (node - leaves)
                a, b, c = load(corners, row), load(corners, row + 1), load(corners, row + 2)
                squared[k] = min(squared[k], _to_triangle(point, a, b, c))
                continue
            nearer = int(_to_box(point, boxes, 2 * node + 1) < _to_box(point, boxes, 2 * node))
            stack[depth], stack[depth + 1] = 2 * node + 1 - nearer, 2 * node + nearer
            depth += 2
