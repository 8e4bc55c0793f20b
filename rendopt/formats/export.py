"""Writes meshes as OBJ and GLB, with their materials."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..geometry.topology import group_equal_rows
from ..scene.mesh import Mesh
from .gltf_materials import CLAMP_TO_EDGE, MATTE, REPEAT
from .images import save_image, to_bytes, to_srgb
from .mtl import CLAMP_COMMENT


def write_obj(path: Path, mesh: Mesh) -> None:
    """Write the mesh in its own order, with an MTL file and PNG textures beside it."""
    library = path.with_suffix(".mtl")
    _write_library(library, mesh)
    columns = [mesh.vertices] if mesh.colors is None else [mesh.vertices, to_srgb(mesh.colors)]
    parts = [
        f"mtllib {library.name}\n",
        _lines("v" + " %.8g" * 3 * len(columns), torch.cat(columns, 1)),
    ]
    indices, corner = [mesh.faces], "%d"
    if mesh.uvs is not None and mesh.uv_faces is not None:
        parts.append(_lines("vt %.7g %.7g", mesh.uvs))
        indices, corner = [*indices, mesh.uv_faces], "%d/%d"
    if mesh.normals is not None and mesh.normal_faces is not None:
        parts.append(_lines("vn %.5g %.5g %.5g", mesh.normals))
        indices, corner = [*indices, mesh.normal_faces], "%d//%d" if corner == "%d" else "%d/%d/%d"
    materials, counts = mesh.material_indices.unique_consecutive(return_counts=True)
    runs = (torch.stack(indices, dim=2) + 1).split(counts.tolist())
    for material, faces in zip(materials.tolist(), runs, strict=True):
        parts += [f"usemtl material{material}\n", _lines("f" + f" {corner}" * 3, faces)]
    path.write_text("".join(parts), encoding="utf-8")


def _lines(pattern: str, rows: Tensor) -> str:
    return f"{pattern}\n" * len(rows) % tuple(rows.flatten().tolist())


def _write_library(path: Path, mesh: Mesh) -> None:
    names = {
        t: f"{path.stem}.{k}.png" if k else f"{path.stem}.png" for k, t in enumerate(mesh.textures)
    }
    for texture, name in names.items():
        save_image(path.with_name(name), texture)
    lines = []
    for index, material in enumerate(mesh.materials):
        # Some programs multiply by Kd and some let a texture replace it. White suits both.
        plain = material.texture is None and mesh.colors is None
        red, green, blue = material.color.tolist() if plain else (1, 1, 1)
        lines += [f"newmtl material{index}", f"Kd {red:.7g} {green:.7g} {blue:.7g}", "Ks 0 0 0"]
        if material.glossy:
            lines += [f"Pr {material.finish[0]:.7g}", f"Pm {material.finish[1]:.7g}"]
        if material.texture is not None:
            lines.append(f"map_Kd {'-clamp on ' * all(material.clamps)}{names[material.texture]}")
            if sum(material.clamps) == 1:
                lines.append(f"{CLAMP_COMMENT} {'u' if material.clamps[0] else 'v'}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_glb(path: Path, mesh: Mesh) -> None:
    """Write one primitive for each material. glTF has one index, so seams split its vertices."""
    import trimesh

    used = mesh.material_indices.unique().tolist()
    scene = trimesh.Scene({f"{path.stem}.{index}": _primitive(mesh, index) for index in used})

    def clamp_textures(tree: dict[str, Any]) -> None:
        # trimesh may let materials share a texture, so one that clamps gets its own.
        for entry in tree["materials"]:
            use = entry["pbrMetallicRoughness"].get("baseColorTexture")
            clamps = mesh.materials[int(entry["name"].split()[0].removeprefix("material"))].clamps
            if use and any(clamps):
                s, t = (CLAMP_TO_EDGE if clamp else REPEAT for clamp in clamps)
                samplers, textures = tree.setdefault("samplers", []), tree["textures"]
                textures.append(textures[use["index"]] | {"sampler": len(samplers)})
                samplers.append({"wrapS": s, "wrapT": t})
                use["index"] = len(textures) - 1

    normals = mesh.normals is not None
    path.write_bytes(
        trimesh.exchange.gltf.export_glb(scene, normals, tree_postprocessor=clamp_textures)
    )


def _primitive(mesh: Mesh, index: int) -> Any:
    import trimesh

    material, own = mesh.materials[index], mesh.material_indices == index
    tables = [mesh.faces, mesh.uv_faces, mesh.normal_faces]
    corners = np.stack([(mesh.faces if t is None else t)[own].ravel().numpy() for t in tables], 1)
    faces, first = group_equal_rows(corners)
    vertex, uv, normal = torch.from_numpy(corners[first]).unbind(1)
    plain = material.texture is None and mesh.colors is None
    texture = material.texture
    visual = trimesh.visual.TextureVisuals(
        uv=None if mesh.uvs is None else mesh.uvs[uv].numpy(),
        material=trimesh.visual.material.PBRMaterial(
            name=f"material{index}{'' if material.glossy else MATTE}",
            baseColorFactor=[*to_bytes(material.color if plain else torch.ones(3)), 255],
            baseColorTexture=None
            if texture is None
            else Image.fromarray(to_bytes(to_srgb(texture))),
            roughnessFactor=float(material.finish[0]) if material.glossy else 1.0,
            metallicFactor=float(material.finish[1]),
            doubleSided=True,
        ),
    )
    if mesh.colors is not None:
        opaque = torch.cat([mesh.colors[vertex], torch.ones(len(vertex), 1)], dim=1)
        visual.vertex_attributes["color"] = to_bytes(opaque)
    return trimesh.Trimesh(
        mesh.vertices[vertex].numpy(),
        faces.reshape(-1, 3),
        vertex_normals=None if mesh.normals is None else mesh.normals[normal].numpy(),
        visual=visual,
        process=False,
    )
