"""Files to scene objects, and back."""

from pathlib import Path

from ..errors import InputError, reading
from ..scene import Mesh
from .obj import read_obj

__all__ = ["load_mesh"]

MESH_SUFFIXES = (".obj", ".ply", ".stl", ".glb", ".gltf")


def load_mesh(path: str | Path) -> Mesh:
    """Read an OBJ, PLY, STL or glTF file, keeping its vertices' order and count.

    Raises:
        InputError: The file is missing or cannot be used. Missing optional data only warns.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise InputError(f"{path}: a mesh's name must end in one of {', '.join(MESH_SUFFIXES)}")
    with reading(path, "mesh"):
        if suffix == ".obj":
            return read_obj(path)
        from .interchange import read_interchange

        return read_interchange(path)
