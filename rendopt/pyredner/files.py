"""redner's file functions, built on rendopt's readers and writers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import torch
from torch import Tensor

from ..errors import reading
from ..formats import export, images
from ..formats.mtl import MtlMaterial
from ..formats.obj import ABSENT, parse_obj
from ..geometry.topology import Indices, group_equal_rows
from ..rendering.redner.describe import flip_v
from .convert import to_core_mesh
from .device import get_device
from .scene import Material, Object, Shape


def imread(filename: str | Path, gamma: float = 2.2) -> Tensor:
    """Read linear (H, W, 3) colour, without alpha. Integer files are raised to `gamma`."""
    pixels = images.read_pixels(Path(filename))
    color = images.to_unit(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]])
    return color if pixels.dtype.kind == "f" else color**gamma


def imwrite(img: Tensor, filename: str | Path, gamma: float = 2.2, normalize: bool = False) -> None:
    """Save a linear (H, W) or (H, W, C) image: unchanged as EXR, or else with 8 bits and `gamma`.

    With `normalize`, the values are first stretched to run from 0 to 1. Missing folders are made.
    """
    path = Path(filename)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = torch.atleast_3d(img.detach().cpu())
    if normalize and image.max() > image.min():
        image = (image - image.min()) / (image.max() - image.min())
    if path.suffix.lower() == ".exr":
        images.write_exr(path, image)
    else:
        iio.imwrite(path, images.to_bytes(image.clamp(0, 1).squeeze(2) ** (1 / gamma)))


@dataclass
class TriangleMesh:
    """The geometry of one group of an OBJ file, with the fields of `Shape` of the same names."""

    vertices: Tensor
    indices: Tensor
    uvs: Tensor | None
    uv_indices: Tensor | None
    normals: Tensor | None
    normal_indices: Tensor | None


def load_obj(
    filename: str | Path,
    obj_group: bool = True,
    flip_tex_coords: bool = True,
    use_common_indices: bool = False,
    return_objects: bool = False,
    device: torch.device | None = None,
) -> Any:
    """Read an OBJ file as meshes whose vertices are numbered in the order of their first use.

    Args:
        obj_group: Whether each `usemtl` that has faces makes a mesh. Otherwise there is one mesh,
            with the last material.
        flip_tex_coords: Whether to flip v, which runs up in OBJ and down in redner.
        use_common_indices: Whether to split vertices so that one index serves all attributes.

    Returns:
        With `return_objects`, a list of `Object`. Otherwise the materials by name, a list of
        (material name, `TriangleMesh`), and the (3,) intensities of emissive materials by name.
    """
    device = device or get_device()
    with reading(Path(filename), "mesh"):
        obj = parse_obj(Path(filename))
    used = {material.name: material for material in obj.materials}
    materials = {name: _material(material, device) for name, material in used.items()}
    emissions = {name: material.numbers.get("ke", ()) for name, material in used.items()}
    lights = {name: torch.tensor(rgb) for name, rgb in emissions.items() if any(rgb)}
    if flip_tex_coords:
        obj.uvs = flip_v(torch.from_numpy(obj.uvs[0])).numpy(), obj.uvs[1]
    attributes = (obj.positions, obj.uvs, obj.normals)
    meshes = []
    for group, material in enumerate(obj.materials if obj_group else obj.materials[-1:]):
        chosen = obj.groups == group if obj_group else slice(None)
        corners = np.stack([faces[chosen].ravel() for _, faces in attributes], axis=1)
        fields: list[Any] = []
        for k, (values, _) in enumerate(attributes):
            if (corners[:, k] == ABSENT).any():
                fields += [None, None]
                continue
            faces, first = _by_first_use(corners if use_common_indices else corners[:, k, None])
            fields += [torch.from_numpy(a).to(device) for a in (values[corners[first, k]], faces)]
        meshes.append((material.name, TriangleMesh(*fields)))
    if not return_objects:
        return materials, meshes, lights
    return [
        Object(material=materials[name], light_intensity=lights.get(name), **vars(mesh))
        for name, mesh in meshes
    ]


def _by_first_use(corners: Indices) -> tuple[Any, Indices]:
    """Number the distinct rows of (3 * F, K) corners in the order in which they first appear.

    Returns:
        The int32 (F, 3) new indices, and the first corner that has each index.
    """
    groups, first = group_equal_rows(corners)
    order = np.argsort(first)
    return np.argsort(order)[groups].reshape(-1, 3).astype(np.int32), first[order]


def _material(mtl: MtlMaterial, device: torch.device) -> Material:
    """Convert `Kd`, `Ks` and `Ns`, or their maps. A material with no statements is grey."""
    if not mtl.numbers and not mtl.maps:
        return Material(torch.full((3,), 0.5, device=device))

    def texels(key: str) -> Tensor:
        file = mtl.texture_path(f"map_{key}")
        return (imread(file) if file else torch.tensor(mtl.numbers.get(key, [0.0] * 3))).to(device)

    # redner's roughness is 2 / (n + 2) for the Phong exponent n.
    return Material(texels("kd"), texels("ks"), 2 / (texels("ns")[..., :1] + 2))


def save_obj(shape: Object | Shape, filename: str | Path, flip_tex_coords: bool = True) -> None:
    """Write a shape as an OBJ file, with its diffuse colour or texture. A `Shape` is grey."""
    path = Path(filename if str(filename).endswith(".obj") else f"{filename}.obj")
    path.parent.mkdir(parents=True, exist_ok=True)
    material = shape.material if isinstance(shape, Object) else Material(torch.full((3,), 0.5))
    mesh = to_core_mesh(shape, shape.vertices.cpu(), material)
    if mesh.uvs is not None and not flip_tex_coords:
        mesh = replace(mesh, uvs=flip_v(mesh.uvs))
    if shape.normals is not None:
        faces = shape.indices if shape.normal_indices is None else shape.normal_indices
        mesh = replace(mesh, normals=shape.normals.cpu(), normal_faces=faces.long().cpu())
    if mesh.textures:
        # The writer encodes textures as sRGB, and `imread` decodes them by its default gamma.
        texture = images.from_srgb(mesh.textures[0].detach().clamp(0, 1) ** (1 / 2.2))
        mesh = replace(mesh, materials=(replace(mesh.materials[0], texture=texture),))
    export.write_obj(path, mesh)
