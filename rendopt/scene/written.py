"""The shape and limits of each parameter, and its value before anything is bound to it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..errors import InputError
from ..names import CAMERAS, FINISHES
from . import rotations
from .mesh import Mesh

if TYPE_CHECKING:
    from .scene import Scene

NEW_TEXTURE_SIZE = 512


def shape(scene: "Scene", owner: str, kind: str, value: Tensor) -> tuple[int, ...]:
    """The full shape of a parameter. Some have a choice, which `value` settles."""
    if kind == "texture" and value.ndim == 3 and value.numel():
        return (*value.shape[:2], 3)
    if (kind == "scale" and value.ndim) or (kind == "rotation" and value.ndim < 2):
        return (3,)
    if kind in ("vertex_translation", "vertex_colors"):
        return tuple(scene.objects[owner].mesh.vertices.shape)
    return (3,) if kind == "color" else tuple(value_of(scene, owner, kind).shape)


def check(scene: "Scene", owner: str, kind: str, value: Tensor) -> None:
    name, expected, actual = f"{owner}.{kind}", shape(scene, owner, kind, value), tuple(value.shape)
    exact = kind in ("rotation", "pose")
    pairs = zip(reversed(actual), reversed(expected), strict=False)
    fills = len(actual) <= len(expected) and all(a in (1, e) for a, e in pairs)
    if not fills or (exact and actual[-2:] != expected[-2:]):
        raise InputError(f"{name} must have shape {expected}, not {actual}")
    if exact and value.ndim > 1:
        rotations.check(value[..., :3, :3], f"the 3x3 part of {name}")
    if kind == "pose" and (value[..., 3, :] - value.new_tensor([0, 0, 0, 1])).abs().max() > 1e-5:
        raise InputError(f"the last row of {name} must be 0, 0, 0, 1; is the matrix transposed?")
    if kind in ("scale", "focal") and not (value > 0).all():
        raise InputError(f"{name} must be above 0")


def value_of(scene: "Scene", owner: str, kind: str) -> Tensor:
    if owner == CAMERAS:
        if kind == "pose":
            return scene.written_poses
        return (
            scene.written_intrinsics[:, 0, 0]
            if kind == "focal"
            else scene.written_intrinsics[:, :2, 2]
        )
    if owner in scene.models:
        return scene.models[owner].code
    if owner in scene.lights or kind in ("translation", "rotation", "scale"):
        value: Tensor = getattr(scene.lights.get(owner) or scene.objects[owner], kind)
        return value
    placed = scene.objects[owner]
    if kind == "pose":
        return rotations.affine(placed.rotation, placed.translation)
    if kind == "vertex_translation":
        return torch.zeros_like(placed.mesh.vertices)
    if kind in FINISHES:
        return placed.mesh.materials[0].finish[FINISHES.index(kind)]
    return _look(placed.mesh, kind)


def _look(mesh: Mesh, kind: str) -> Tensor:
    """The mesh's own texture or vertex colours, or else its mean colour in that form."""
    textures = mesh.textures
    if kind == "texture" and len(textures) == 1:
        return textures[0]
    if kind == "vertex_colors" and mesh.colors is not None:
        return mesh.colors
    look = (
        textures[0] if textures else mesh.materials[0].color if mesh.colors is None else mesh.colors
    )
    size = {"color": (), "vertex_colors": (len(mesh.vertices),), "texture": (NEW_TEXTURE_SIZE,) * 2}
    return look.reshape(-1, 3).mean(0).expand(*size[kind], 3)
