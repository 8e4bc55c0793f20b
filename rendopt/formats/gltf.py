"""Flattens the default scene of a glTF or GLB file into one mesh, in the file's world space."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from .. import limits
from ..errors import InputError
from ..geometry.topology import Floats, Indices
from ..scene.material import Material
from ..scene.mesh import Mesh
from .gltf_file import GltfFile, Json
from .gltf_materials import MaterialReader

TRIANGLES, STRIP, FAN = 4, 5, 6
"""glTF's codes for the primitive modes that have faces."""
_TRS_WIDTHS = {"TRANSLATION": 3, "ROTATION": 4, "SCALE": 3}
"""The attributes that place the instances of `EXT_mesh_gpu_instancing`, and their widths."""


@dataclass
class Submesh:
    """All instances of one primitive at one node, in world space, with one row for each vertex."""

    vertices: Floats
    faces: Indices
    normals: Floats
    """The (V, 3) unit normals, or zeros if the primitive has none."""
    uvs: Floats | None
    colors: Floats | None
    material: Material


def read_gltf(path: Path) -> Mesh:
    """Read a glTF or GLB file as one mesh, with morph targets and skins in their stored pose."""
    try:
        file = GltfFile(path)
        worlds, mesh_nodes = _traverse(file)
        draws = [(node, primitive) for node in mesh_nodes for primitive in _primitives(file, node)]
        _check_size(file, draws)
        if not draws:
            raise InputError("no faces found; the file holds only points or lines")
        materials = MaterialReader(file)
        return _merge([_submesh(file, *draw, worlds, materials) for draw in draws])
    except KeyError as error:
        raise InputError(f"not valid glTF: {error} is missing, or has no meaning here") from error


def _traverse(file: GltfFile) -> tuple[dict[int, Floats], list[int]]:
    """Return every node's (4, 4) matrix to the world, and the scene's nodes that have a mesh."""
    tree = file.tree
    nodes = tree.setdefault("nodes", [{"mesh": k} for k in range(len(tree.get("meshes", ())))])
    children = {child for node in nodes for child in node.get("children", ())}
    roots = scene_roots = [index for index in range(len(nodes)) if index not in children]
    if tree.get("scenes"):
        scene_roots = file.item("scenes", tree.get("scene", 0)).get("nodes", [])
    # A skin's joints may stand outside the scene, so the other roots are visited too, last.
    identity: Floats = np.eye(4)
    stack = [(index, identity, False) for index in sorted(set(roots) - set(scene_roots))]
    stack += [(index, identity, True) for index in reversed(scene_roots)]
    worlds: dict[int, Floats] = {}
    mesh_nodes = []
    while stack:
        index, parent, in_scene = stack.pop()
        node = file.item("nodes", index)
        if index in worlds:
            if not in_scene:
                continue
            raise InputError(f"nodes[{index}] has two parents, or is its own ancestor")
        local = np.reshape(node["matrix"], (4, 4)).T if "matrix" in node else _trs_matrices(node)[0]
        worlds[index] = parent @ local
        stack += [(child, worlds[index], in_scene) for child in reversed(node.get("children", ()))]
        if in_scene and "mesh" in node:
            mesh_nodes.append(index)
    return worlds, mesh_nodes


def _trs_matrices(trs: Json, count: int = 1) -> Floats:
    """Compose (count, 4, 4) matrices from a translation, rotation and scale, or rows of them."""
    matrices = np.tile(np.eye(4), (count, 1, 1))
    if "rotation" in trs:
        matrices[:, :3, :3] = Rotation.from_quat(trs["rotation"]).as_matrix()
    matrices[:, :3, :3] *= np.reshape(trs.get("scale", [1, 1, 1]), (-1, 1, 3))
    matrices[:, :3, 3] = trs.get("translation", 0)
    return matrices


def _primitives(file: GltfFile, node: int) -> list[Json]:
    """List a node's primitives that have faces, each with the added key "shares_positions"."""
    listed = file.item("meshes", file.item("nodes", node)["mesh"])["primitives"]
    drawn = [p for p in listed if p.get("mode", TRIANGLES) in (TRIANGLES, STRIP, FAN)]
    drawn = [p for p in drawn if "POSITION" in p["attributes"] and _triangle_count(file, p) > 0]
    users = Counter(p["attributes"]["POSITION"] for p in drawn)
    return [p | {"shares_positions": users[p["attributes"]["POSITION"]] > 1} for p in drawn]


def _triangle_count(file: GltfFile, primitive: Json) -> int:
    corners = file.count(primitive.get("indices", primitive["attributes"]["POSITION"]))
    return corners // 3 if primitive.get("mode", TRIANGLES) == TRIANGLES else corners - 2


def _instances(file: GltfFile, node: int) -> tuple[dict[str, int], int]:
    """Return the accessors that place a node's instances, and the number of instances."""
    extension = file.item("nodes", node).get("extensions", {}).get("EXT_mesh_gpu_instancing", {})
    given = extension.get("attributes", {})
    accessors = {key: given[key] for key in _TRS_WIDTHS if key in given}
    return accessors, max(map(file.count, accessors.values()), default=1)


def _check_size(file: GltfFile, draws: list[tuple[int, Json]]) -> None:
    """Refuse a scene that would be too large with all its instances, before any buffer is read."""
    total_vertices = total_triangles = 0
    for node, primitive in draws:
        triangles = _triangle_count(file, primitive)
        vertices = file.count(primitive["attributes"]["POSITION"])
        vertices = min(vertices, 3 * triangles) if primitive["shares_positions"] else vertices
        instances = _instances(file, node)[1]
        total_vertices += instances * vertices
        total_triangles += instances * triangles
    limits.check_mesh(total_vertices, total_triangles)


def _faces(file: GltfFile, primitive: Json, count: int) -> Indices:
    """Return the (F, 3) triangles of a list, strip or fan over `count` vertices."""
    order = np.arange(count)
    if (index := primitive.get("indices")) is not None:
        order = file.accessor(index, 1)[:, 0].astype(np.int64)
        if order.min() < 0 or order.max() >= count:
            raise InputError(f"accessors[{index}] names a vertex that is not among the {count}")
    if (mode := primitive.get("mode", TRIANGLES)) == TRIANGLES:
        return order[: len(order) // 3 * 3].reshape(-1, 3)
    k = np.arange(len(order) - 2)
    corners = (k, k + 1 + k % 2, k + 2 - k % 2) if mode == STRIP else (k + 1, k + 2, 0 * k)
    return order[np.stack(corners, axis=1)]


def _submesh(
    file: GltfFile, index: int, primitive: Json, worlds: dict[int, Floats], reader: MaterialReader
) -> Submesh:
    """Read one primitive of node `index`, and morph, skin and instance it into world space."""
    node = file.item("nodes", index)
    attributes = primitive["attributes"]
    count = file.count(attributes["POSITION"])
    faces = _faces(file, primitive, count)
    kept = np.arange(count)
    if primitive["shares_positions"]:  # It then takes only the vertices that it uses.
        kept, faces = np.unique(faces, return_inverse=True)
        faces = faces.reshape(-1, 3)

    def read(name: str, *widths: int, source: Json = attributes) -> Any:
        return file.accessor(source[name], *widths, rows=count)[kept].astype(float)

    def morphed(name: str) -> Any:
        weights = node.get("weights") or file.item("meshes", node["mesh"]).get("weights", ())
        targets = zip(weights, primitive.get("targets", ()), strict=False)
        offsets = (w * read(name, 3, source=t) for w, t in targets if w and name in t)
        return read(name, 3) + sum(offsets)

    vertices = morphed("POSITION")
    binding = reader.binding(primitive)
    normals = morphed("NORMAL") if "NORMAL" in attributes else np.zeros_like(vertices)
    if "skin" in node and "JOINTS_0" in attributes:  # Linear blend skinning
        joints = _joint_matrices(file, node["skin"], worlds)
        matrices = np.zeros((1, len(kept), 4, 4))
        for name in (name for name in attributes if name.startswith("JOINTS_")):
            weights = read(name.replace("JOINTS", "WEIGHTS"), 4)
            matrices += np.einsum("vk,vkij->vij", weights, joints[read(name, 4).astype(int)])
    else:
        given, rows = _instances(file, index)
        trs = {k.lower(): file.accessor(given[k], _TRS_WIDTHS[k], rows=rows) for k in given}
        matrices = (worlds[index] @ _trs_matrices(trs, rows))[:, None]
    vertices, faces, normals = _transform(matrices, vertices, faces, normals, index)
    uvs = colors = None
    if (name := f"TEXCOORD_{binding.uv_set}") in attributes:
        stored = np.nan_to_num(read(name, 2), posinf=0, neginf=0)
        uvs = np.tile(binding.transform_uvs(stored), (len(matrices), 1))
    if "COLOR_0" in attributes:
        colors = np.tile(read("COLOR_0", 3, 4)[:, :3] * binding.tint.numpy(), (len(matrices), 1))
    return Submesh(vertices, faces, normals, uvs, colors, binding.material)


def _transform(
    matrices: Floats, vertices: Floats, faces: Indices, normals: Floats, node: int
) -> list[Any]:
    """Place a copy of a mesh for each instance, and return all their vertices, faces and normals.

    `matrices` is (instances, 1, 4, 4), or (1, V, 4, 4) for a skin. An instance that is mirrored
    has its winding reversed, so that its faces stay counter-clockwise from outside.
    """
    linear = matrices[..., :3, :3]
    vertices = (linear @ vertices[..., None])[..., 0] + matrices[..., :3, 3]
    if not np.isfinite(vertices).all():
        raise InputError(f"nodes[{node}] has a vertex that is NaN or infinite")
    normals = (normals[:, None] @ np.linalg.pinv(linear))[..., 0, :]  # The inverse transpose.
    normals = np.nan_to_num(normals, posinf=0, neginf=0)
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-30)
    mirrored = np.linalg.det(linear[:, :1])[..., None] < 0
    first_vertex = vertices.shape[1] * np.arange(len(matrices))[:, None, None]
    faces = np.where(mirrored, faces[:, ::-1], faces) + first_vertex
    return [array.reshape(-1, 3) for array in (vertices, faces, normals)]


def _joint_matrices(file: GltfFile, index: int, worlds: dict[int, Floats]) -> Floats:
    """Return the (joints, 4, 4) matrices that take a skin's bind pose to the world."""
    skin = file.item("skins", index)
    matrices = np.stack([worlds[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return matrices
    inverses = file.accessor(skin["inverseBindMatrices"], 16)[: len(matrices)]
    return np.asarray(matrices @ inverses.reshape(-1, 4, 4).swapaxes(1, 2))


def _merge(parts: list[Submesh]) -> Mesh:
    """Concatenate submeshes. An attribute that only some of them have is filled in for the rest."""

    def concatenate(arrays: list[Any]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays, dtype=np.float32))

    def colors(part: Submesh) -> Floats:
        plain = part.material.color.numpy() if part.material.texture is None else np.ones(3)
        return np.broadcast_to(plain, part.vertices.shape) if part.colors is None else part.colors

    starts = np.cumsum([0, *(len(p.vertices) for p in parts)])
    faces = torch.from_numpy(np.concatenate([p.faces + starts[k] for k, p in enumerate(parts)]))
    fields: dict[str, Any] = {}
    if any(p.uvs is not None for p in parts):
        uvs = [np.zeros((len(p.vertices), 2)) if p.uvs is None else p.uvs for p in parts]
        fields |= {"uvs": concatenate(uvs), "uv_faces": faces}
    if (normals := concatenate([p.normals for p in parts])).any():
        fields |= {"normals": normals, "normal_faces": faces}
    if any(p.colors is not None for p in parts):
        fields["colors"] = concatenate([colors(p) for p in parts])
    index_of = {m: k for k, m in enumerate(dict.fromkeys(p.material for p in parts))}
    face_materials = torch.cat([torch.full((len(p.faces),), index_of[p.material]) for p in parts])
    vertices = concatenate([p.vertices for p in parts])
    return Mesh(vertices, faces, materials=tuple(index_of), face_materials=face_materials, **fields)
