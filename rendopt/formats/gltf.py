"""Reads a glTF or GLB scene as one mesh, with every instance in its place."""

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
from ..scene.mesh import Material, Mesh
from .gltf_file import GltfFile, Json
from .gltf_materials import Surfaces

TRIANGLES, STRIP, FAN = 4, 5, 6


@dataclass
class Piece:
    """The instances of one primitive at one node, in the file's world."""

    vertices: Floats
    faces: Indices
    normals: Floats
    uvs: Floats | None
    colors: Floats | None
    material: Material


def read_gltf(path: Path) -> Mesh:
    try:
        file = GltfFile(path)
        worlds, shown = _worlds(file)
        uses = [(node, own) for node in shown for own in _primitives(file, node)]
        _check_size(file, uses)
        if not uses:
            raise InputError("no faces found; the file holds only points or lines")
        surfaces = Surfaces(file)
        return _joined([_piece(file, node, own, worlds, surfaces) for node, own in uses])
    except KeyError as error:
        raise InputError(f"not valid glTF: {error} is missing, or has no meaning here") from error


def _worlds(file: GltfFile) -> tuple[dict[int, Floats], list[int]]:
    """Each node's matrix to the world, and the scene's nodes that have a mesh."""
    tree = file.tree
    nodes = tree.setdefault("nodes", [{"mesh": k} for k in range(len(tree.get("meshes", ())))])
    children = {child for node in nodes for child in node.get("children", ())}
    roots = listed = [index for index in range(len(nodes)) if index not in children]
    if tree.get("scenes"):
        listed = file.item("scenes", tree.get("scene", 0)).get("nodes", [])
    others = sorted(set(roots) - set(listed))  # Joints may stand outside the scene.
    waiting = [(index, np.eye(4), False) for index in others]
    waiting += [(index, np.eye(4), True) for index in reversed(listed)]
    worlds, shown = dict[int, Floats](), []
    while waiting:
        index, parent, visible = waiting.pop()
        node = file.item("nodes", index)
        if index in worlds:
            if not visible:
                continue
            raise InputError(f"nodes[{index}] has two parents, or is its own ancestor")
        own = np.reshape(node["matrix"], (4, 4)).T if "matrix" in node else _matrices(node)[0]
        worlds[index] = world = parent @ own
        waiting += [(child, world, visible) for child in reversed(node.get("children", ()))]
        if visible and "mesh" in node:
            shown.append(index)
    return worlds, shown


def _matrices(parts: Json, count: int = 1) -> Floats:
    """(count, 4, 4) from a scale, a rotation and a translation, or from rows of them."""
    matrices = np.tile(np.eye(4), (count, 1, 1))
    if "rotation" in parts:
        matrices[:, :3, :3] = Rotation.from_quat(parts["rotation"]).as_matrix()
    matrices[:, :3, :3] *= np.reshape(parts.get("scale", [1, 1, 1]), (-1, 1, 3))
    matrices[:, :3, 3] = parts.get("translation", 0)
    return matrices


def _primitives(file: GltfFile, node: int) -> list[Json]:
    listed = file.item("meshes", file.item("nodes", node)["mesh"])["primitives"]
    drawn = [p for p in listed if p.get("mode", TRIANGLES) in (TRIANGLES, STRIP, FAN)]
    drawn = [p for p in drawn if "POSITION" in p["attributes"] and _triangle_count(file, p) > 0]
    users = Counter(p["attributes"]["POSITION"] for p in drawn)
    return [p | {"shares": users[p["attributes"]["POSITION"]] > 1} for p in drawn]


def _triangle_count(file: GltfFile, primitive: Json) -> int:
    corners = file.count(primitive.get("indices", primitive["attributes"]["POSITION"]))
    return corners // 3 if primitive.get("mode", TRIANGLES) == TRIANGLES else corners - 2


def _instances(file: GltfFile, node: int) -> tuple[dict[str, int], int]:
    """The accessors that place a node's instances, and how many there are."""
    extension = file.item("nodes", node).get("extensions", {}).get("EXT_mesh_gpu_instancing", {})
    given = extension.get("attributes", {})
    own = {key.lower(): given[key] for key in ("TRANSLATION", "ROTATION", "SCALE") if key in given}
    return own, max(map(file.count, own.values()), default=1)


def _check_size(file: GltfFile, uses: list[tuple[int, Json]]) -> None:
    vertices = triangles = 0
    for node, primitive in uses:
        copies, own = _instances(file, node)[1], _triangle_count(file, primitive)
        count = file.count(primitive["attributes"]["POSITION"])
        vertices += copies * (min(count, 3 * own) if primitive["shares"] else count)
        triangles += copies * own
    limits.check_mesh(vertices, triangles)


def _faces(file: GltfFile, primitive: Json, count: int) -> Indices:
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


def _piece(
    file: GltfFile, index: int, primitive: Json, worlds: dict[int, Floats], surfaces: Surfaces
) -> Piece:
    node, attributes = file.item("nodes", index), primitive["attributes"]
    count = file.count(attributes["POSITION"])
    faces, kept = _faces(file, primitive, count), np.arange(count)
    if primitive["shares"]:
        kept, faces = np.unique(faces, return_inverse=True)
        faces = faces.reshape(-1, 3)

    def read(name: str, *widths: int, source: Json = attributes) -> Any:
        return file.accessor(source[name], *widths, rows=count)[kept].astype(float)

    def morphed(name: str) -> Any:
        weights = node.get("weights") or file.item("meshes", node["mesh"]).get("weights", ())
        targets = zip(weights, primitive.get("targets", ()), strict=False)
        return read(name, 3) + sum(
            w * read(name, 3, source=t) for w, t in targets if w and name in t
        )

    vertices, surface = morphed("POSITION"), surfaces.of(primitive)
    normals = morphed("NORMAL") if "NORMAL" in attributes else np.zeros_like(vertices)
    accessors, copies = _instances(file, index)
    # Matrices are (instances, 1 or vertices, 4, 4).
    if "skin" in node and "JOINTS_0" in attributes:
        joints, matrices, copies = _joints(file, node["skin"], worlds), np.zeros((1, 1, 4, 4)), 1
        for name in (name for name in attributes if name.startswith("JOINTS_")):
            weights = read(name.replace("JOINTS", "WEIGHTS"), 4)
            matrices = matrices + np.einsum(
                "vk,vkij->vij", weights, joints[read(name, 4).astype(int)]
            )
    else:
        parts = {
            key: file.accessor(own, 4 if key == "rotation" else 3, rows=copies)
            for key, own in accessors.items()
        }
        matrices = (worlds[index] @ _matrices(parts, copies))[:, None]
    linear = matrices[..., :3, :3]
    vertices = (linear @ vertices[..., None])[..., 0] + matrices[..., :3, 3]
    if not np.isfinite(vertices).all():
        raise InputError(f"nodes[{index}] has a vertex that is NaN or infinite")
    normals = np.nan_to_num(
        (normals[:, None] @ np.linalg.pinv(linear))[..., 0, :], posinf=0, neginf=0
    )
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-30)
    mirrored = np.linalg.det(linear[:, :1])[..., None] < 0
    faces = np.where(mirrored, faces[:, ::-1], faces) + len(kept) * np.arange(copies)[:, None, None]
    uvs = colors = None
    if (name := f"TEXCOORD_{surface.uv_set}") in attributes:
        uvs = np.tile(surface.uvs(np.nan_to_num(read(name, 2), posinf=0, neginf=0)), (copies, 1))
    if "COLOR_0" in attributes:
        colors = np.tile(read("COLOR_0", 3, 4)[:, :3] * surface.tint.numpy(), (copies, 1))
    vertices, normals = vertices.reshape(-1, 3), normals.reshape(-1, 3)
    return Piece(vertices, faces.reshape(-1, 3), normals, uvs, colors, surface.material)


def _joints(file: GltfFile, index: int, worlds: dict[int, Floats]) -> Floats:
    skin = file.item("skins", index)
    matrices = np.stack([worlds[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return matrices
    inverses = file.accessor(skin["inverseBindMatrices"], 16)[: len(matrices)]
    return np.asarray(matrices @ inverses.reshape(-1, 4, 4).swapaxes(1, 2))


def _joined(pieces: list[Piece]) -> Mesh:
    def table(parts: list[Any]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts, dtype=np.float32))

    def colors(piece: Piece) -> Floats:
        plain = piece.material.color.numpy() if piece.material.texture is None else np.ones(3)
        return (
            np.broadcast_to(plain, piece.vertices.shape) if piece.colors is None else piece.colors
        )

    starts = np.cumsum([0, *(len(p.vertices) for p in pieces[:-1])])
    faces = torch.from_numpy(
        np.concatenate([p.faces + k for p, k in zip(pieces, starts, strict=True)])
    )
    optional: dict[str, Any] = {}
    if any(p.uvs is not None for p in pieces):
        uvs = [np.zeros((len(p.vertices), 2)) if p.uvs is None else p.uvs for p in pieces]
        optional |= {"uvs": table(uvs), "uv_faces": faces}
    if (normals := table([p.normals for p in pieces])).any():
        optional |= {"normals": normals, "normal_faces": faces}
    if any(p.colors is not None for p in pieces):
        optional["colors"] = table([colors(p) for p in pieces])
    numbers = {m: k for k, m in enumerate(dict.fromkeys(p.material for p in pieces))}
    own = torch.cat([torch.full((len(p.faces),), numbers[p.material]) for p in pieces])
    vertices = table([p.vertices for p in pieces])
    return Mesh(vertices, faces, materials=tuple(numbers), face_materials=own, **optional)
