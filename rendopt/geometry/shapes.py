"""The built-in primitives, which need no file. Each spans -1 to 1 in object space."""

import numpy as np

from .topology import Floats, Indices


def shape(name: str) -> tuple[Floats, Indices]:
    """A primitive's (V, 3) vertices and (F, 3) counter-clockwise faces.

    It is a `plane` that faces +y, a `box`, or a `sphere`: an icosphere of 2,562 vertices.
    """
    if name == "plane":
        corners = np.array([[-1.0, 0, 1], [1, 0, 1], [1, 0, -1], [-1, 0, -1]])
        return corners, np.array([[0, 1, 2], [0, 2, 3]], np.int64)
    from trimesh import creation

    mesh = creation.box(extents=(2, 2, 2)) if name == "box" else creation.icosphere(subdivisions=4)
    return np.array(mesh.vertices), np.array(mesh.faces, np.int64)
