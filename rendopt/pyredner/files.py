"""redner's file functions, over rendopt's readers and writers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import torch
from torch import Tensor

from ..errors import reading
from ..formats import export, images
from ..formats.mtl import Entry
from ..formats.obj import ABSENT, read_contents
from ..geometry.topology import Indices, group_equal_rows
from ..rendering.redner.describe import flipped
from .convert import mesh_of
from .device import get_device
from .scene import Material, Object, Shape


def imread(filename: str | Path, gamma: float = 2.2) -> Tensor:
    """(H, W, 3), without alpha. Integer files are raised to the power `gamma`."""
    pixels = images.read_pixels(Path(filename))
    color = images.to_unit(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]])
    return color if pixels.dtype.kind == "f" else color**gamma


def imwrite(img: Tensor, filename: str | Path, gamma: float = 2.2, normalize: bool = False) -> None:
    path, image = Path(filename), torch.atleast_3d(img.detach().cpu())
    path.parent.mkdir(parents=True, exist_ok=True)
    if normalize and image.max() > image.min():
        image = (image - image.min()) / (image.max() - image.min())
    if path.suffix.lower() == ".exr":
        images.write_exr(path, image)
    else:
        iio.imwrite(path, images.to_bytes(image.clamp(0, 1).squeeze(2) ** (1 / gamma)))


@dataclass
class TriangleMesh:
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
    """One mesh for each `usemtl` that has faces, with its vertices numbered by first use.

    Returns:
        A list of `Object`, or else materials by name, (name, mesh) pairs, and lights by name.
    """
    path, place = Path(filename), device or get_device()
    with reading(path, "mesh"):
        found = read_contents(path)
    named = {entry.name: entry for entry in found.entries}
    materials = {name: _material(entry, place) for name, entry in named.items()}
    lights = {
        n: torch.tensor(e.numbers["ke"]) for n, e in named.items() if any(e.numbers.get("ke", ()))
    }
    uvs = flipped(torch.from_numpy(found.uvs)).numpy() if flip_tex_coords else found.uvs
    tables = (
        (found.vertices, found.faces),
        (uvs, found.uv_faces),
        (found.normals, found.normal_faces),
    )
    meshes = []
    for block, entry in enumerate(found.entries if obj_group else found.entries[-1:]):
        own = (found.blocks == block) | (not obj_group)
        corners = np.stack([faces[own].ravel() for _, faces in tables], axis=1)
        fields: list[Any] = []
        for k, (table, _) in enumerate(tables):
            if (corners[:, k] == ABSENT).any():
                fields += [None, None]
                continue
            numbers, first = _by_first_use(corners if use_common_indices else corners[:, k, None])
            fields += [torch.from_numpy(a).to(place) for a in (table[corners[first, k]], numbers)]
        meshes.append((entry.name, TriangleMesh(*fields)))
    if not return_objects:
        return materials, meshes, lights
    return [
        Object(material=materials[name], light_intensity=lights.get(name), **vars(mesh))
        for name, mesh in meshes
    ]


def _by_first_use(corners: Indices) -> tuple[Any, Indices]:
    """int32 (F, 3) new numbers for the corners, and the first corner with each."""
    groups, first = group_equal_rows(corners)
    order = np.argsort(first)
    return np.argsort(order)[groups].reshape(-1, 3).astype(np.int32), first[order]


def _material(entry: Entry, device: torch.device) -> Material:
    if not entry.numbers and not entry.maps:
        return Material(torch.full((3,), 0.5, device=device))

    def texels(keyword: str) -> Tensor:
        file = entry.find(f"map_{keyword}")
        return (imread(file) if file else torch.tensor(entry.numbers.get(keyword, (0.0,) * 3))).to(
            device
        )

    return Material(texels("kd"), texels("ks"), 2 / (texels("ns")[..., :1] + 2))


def save_obj(shape: Object | Shape, filename: str | Path, flip_tex_coords: bool = True) -> None:
    """Write the shape as it is, with its diffuse colour or texture."""
    path = Path(filename if str(filename).endswith(".obj") else f"{filename}.obj")
    path.parent.mkdir(parents=True, exist_ok=True)
    material = shape.material if isinstance(shape, Object) else Material(torch.full((3,), 0.5))
    mesh = mesh_of(
        shape, shape.vertices.cpu(), material.diffuse_reflectance, material.use_vertex_color
    )
    if mesh.uvs is not None and not flip_tex_coords:
        mesh = replace(mesh, uvs=flipped(mesh.uvs))
    if shape.normals is not None:
        faces = shape.indices if shape.normal_indices is None else shape.normal_indices
        mesh = replace(mesh, normals=shape.normals.cpu(), normal_faces=faces.long().cpu())
    # The writer encodes textures as sRGB, and `imread` decodes them by a plain power.
    (own,) = mesh.materials
    if own.texture is not None:
        own = replace(own, texture=images.from_srgb(own.texture.detach().clamp(0, 1) ** (1 / 2.2)))
    export.write_obj(path, replace(mesh, materials=(own,)))
