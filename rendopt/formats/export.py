"""Writes meshes as OBJ and GLB, with their materials. A mesh's tensors must be on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..geometry.topology import group_equal_rows
from ..scene.material import Material
from ..scene.mesh import Mesh
from .gltf_materials import CLAMP_TO_EDGE, MATTE_SUFFIX, REPEAT
from .images import save_image, to_bytes, to_srgb
from .mtl import CLAMP_COMMENT


def write_obj(path: Path, mesh: Mesh) -> None:
    """Write a mesh in its vertex and face order, with an MTL file and PNG textures alongside."""
    library = path.with_suffix(".mtl")
    _write_mtl(library, mesh)
    columns = [mesh.vertices] if mesh.colors is None else [mesh.vertices, to_srgb(mesh.colors)]
    parts = [f"mtllib {library.name}\n", _statements("v", "%.8g", torch.cat(columns, 1))]
    if mesh.uvs is not None:
        parts.append(_statements("vt", "%.7g", mesh.uvs))
    if mesh.normals is not None:
        parts.append(_statements("vn", "%.5g", mesh.normals))
    tables = [mesh.faces, mesh.uv_faces, mesh.normal_faces]
    corner = "/".join("" if table is None else "%d" for table in tables).rstrip("/")
    corners = torch.stack([table for table in tables if table is not None], dim=2) + 1
    materials, counts = mesh.material_indices.unique_consecutive(return_counts=True)
    for material, faces in zip(materials.tolist(), corners.split(counts.tolist()), strict=True):
        parts += [f"usemtl material{material}\n", _statements("f", corner, faces)]
    path.write_text("".join(parts), encoding="utf-8")


def _statements(keyword: str, pattern: str, rows: Tensor) -> str:
    """Format (N, K, ...) values as N lines, each a keyword and K fields of a %-pattern."""
    line = keyword + f" {pattern}" * rows.shape[1] + "\n"
    return line * len(rows) % tuple(rows.flatten().tolist())


def _base_color(mesh: Mesh, material: Material) -> Tensor:
    """Return the linear (3,) colour to write, which is white under a texture or vertex colours.

    Some programs multiply those by the base colour, and some let them replace it. White suits both.
    """
    return material.color if material.texture is None and mesh.colors is None else torch.ones(3)


def _write_mtl(path: Path, mesh: Mesh) -> None:
    """Write the material library, and each distinct texture as a PNG file beside it."""
    names = {}
    for index, texture in enumerate(mesh.textures):
        names[texture] = f"{path.stem}.{index}.png" if index else f"{path.stem}.png"
        save_image(path.with_name(names[texture]), texture)
    lines = []
    for index, material in enumerate(mesh.materials):
        red, green, blue = _base_color(mesh, material).tolist()
        lines += [f"newmtl material{index}", f"Kd {red:.7g} {green:.7g} {blue:.7g}", "Ks 0 0 0"]
        if material.glossy:
            lines.append("Pr {:.7g}\nPm {:.7g}".format(*material.gloss_factors))
        if material.texture is not None:
            statement = "map_Kd -clamp on" if all(material.clamps) else "map_Kd"
            lines.append(f"{statement} {names[material.texture]}")
            if material.clamps[0] != material.clamps[1]:
                lines.append(f"{CLAMP_COMMENT} {'u' if material.clamps[0] else 'v'}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_glb(path: Path, mesh: Mesh) -> None:
    """Write a mesh as binary glTF, with one primitive for each material that a face uses.

    glTF has one index for all of a vertex's attributes, so vertices are split along seams.
    """
    from trimesh import Scene
    from trimesh.exchange.gltf import export_glb

    used = mesh.material_indices.unique().tolist()
    scene = Scene({f"{path.stem}.{index}": _primitive(mesh, index) for index in used})

    def add_samplers(tree: dict[str, Any]) -> None:
        # trimesh may let materials share a texture, so one that clamps gets its own.
        for entry in tree["materials"]:
            info = entry["pbrMetallicRoughness"].get("baseColorTexture")
            clamps = mesh.materials[int(entry["name"].split()[0].removeprefix("material"))].clamps
            if info and any(clamps):
                wrap_s, wrap_t = (CLAMP_TO_EDGE if clamp else REPEAT for clamp in clamps)
                samplers = tree.setdefault("samplers", [])
                clamped = tree["textures"][info["index"]] | {"sampler": len(samplers)}
                samplers.append({"wrapS": wrap_s, "wrapT": wrap_t})
                info["index"] = len(tree["textures"])
                tree["textures"].append(clamped)

    path.write_bytes(export_glb(scene, mesh.normals is not None, tree_postprocessor=add_samplers))


def _primitive(mesh: Mesh, index: int) -> Any:
    """Convert the faces of one material to a trimesh, with a vertex for each distinct corner."""
    from trimesh import Trimesh, visual

    chosen = mesh.material_indices == index
    tables = [mesh.faces if t is None else t for t in (mesh.uv_faces, mesh.normal_faces)]
    corners = np.stack([table[chosen].ravel().numpy() for table in (mesh.faces, *tables)], axis=1)
    faces, first = group_equal_rows(corners)
    vertex, uv, normal = torch.from_numpy(corners[first]).unbind(1)
    material = mesh.materials[index]
    texture = material.texture
    roughness, metalness, _ = material.gloss_factors.tolist()
    pbr = visual.material.PBRMaterial(
        name=f"material{index}{'' if material.glossy else MATTE_SUFFIX}",
        baseColorFactor=[*to_bytes(_base_color(mesh, material)), 255],
        baseColorTexture=None if texture is None else Image.fromarray(to_bytes(to_srgb(texture))),
        roughnessFactor=roughness if material.glossy else 1.0,
        metallicFactor=metalness,
        doubleSided=True,
    )
    visuals = visual.TextureVisuals(None if mesh.uvs is None else mesh.uvs[uv].numpy(), pbr)
    if mesh.colors is not None:
        opaque = torch.cat([mesh.colors[vertex], torch.ones(len(vertex), 1)], dim=1)
        visuals.vertex_attributes["color"] = to_bytes(opaque)
    vertices = mesh.vertices[vertex].numpy()
    normals = None if mesh.normals is None else mesh.normals[normal].numpy()
    faces = faces.reshape(-1, 3)
    return Trimesh(vertices, faces, vertex_normals=normals, visual=visuals, process=False)
