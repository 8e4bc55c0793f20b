"""Meshes that need no file."""

import numpy as np

from .topology import Floats, Indices


def sphere() -> tuple[Floats, Indices]:
    """A sphere of radius 1 with 2,562 evenly spread vertices."""
    from trimesh.creation import icosphere

    mesh = icosphere(subdivisions=4)
    return np.array(mesh.vertices), np.array(mesh.faces, np.int64)
