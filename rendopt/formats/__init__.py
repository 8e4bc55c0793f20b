"""Readers and writers of meshes, images and camera sets. docs/files.md lists what they accept."""

from pathlib import Path

from ..errors import InputError, reading
from ..scene.mesh import Mesh
from .gltf import read_gltf
from .obj import read_obj
from .ply import read_ply
from .stl import read_stl

__all__ = ["load_mesh"]

_READERS = {
    ".obj": read_obj,
    ".ply": read_ply,
    ".stl": read_stl,
    ".glb": read_gltf,
    ".gltf": read_gltf,
}


def load_mesh(path: str | Path) -> Mesh:
    """Read an OBJ, PLY, STL or glTF file, keeping its vertices' order and count.

    Raises:
        InputError: The file is missing or cannot be used. A missing material library, texture, UV
            or normal only gives a warning.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path}: a mesh's name must end in one of {', '.join(_READERS)}")
    with reading(path, "mesh"):
        return _READERS[suffix](path)
