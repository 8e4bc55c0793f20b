"""Default step sizes and bounds for a scene's leaves. All of them follow the scene's size."""

from dataclasses import replace
from typing import Any

from .. import names
from ..errors import InputError
from ..optim.records import Parameter
from ..scene.scene import Scene

STEP = 0.02
"""The first step, as a share of the parameter's natural scale."""


def parameter(scene: Scene, name: str, lr: float | None = None, bounds: Any = None) -> Parameter:
    """How to step one of the scene's leaves. `bounds` is (low, high), with None for open."""
    _, kind = names.split(name, scene.owners)
    leaf = scene.leaves[name]
    if bounds is None and kind in names.LOOKS:
        bounds = 0.0, max(1.0, float(leaf.detach().max()))
    if bounds is None and kind in (*names.FINISHES, "intensity"):
        bounds = 0.0, None if kind == "intensity" else 1.0
    if bounds is None and kind in ("scale", "focal"):
        bounds = 1e-3 * float(leaf.detach().min()), None
    if bounds is not None and kind in ("rotation", "pose"):
        raise InputError(f"{name} cannot have bounds")
    made = Parameter(leaf, lr or STEP * natural_scale(scene, name), bounds=bounds)
    if kind in ("vertex_translation", "vertex_colors", "texture"):
        # Detail keeps arriving to the end of a fit of many numbers, while a few can be pinned down.
        made = replace(made, decay=0.03, longest=0)
    elif kind in ("intensity", "coefficients"):
        # Their start says little about their size, and a long step in them meets no local minimum.
        made = replace(made, longest=100)
    made.limits(name)
    return made


def natural_scale(scene: Scene, name: str) -> float:
    """About the largest change in a leaf that a fit could need."""
    owner, _, kind = name.rpartition(".")
    if kind == "translation":
        return scene.objects[owner].size
    if kind == "vertex_translation":
        low, high = scene.objects[owner].mesh.bounds
        return float((high - low).double().norm()) or 1.0
    if kind in ("scale", "focal"):
        return float(scene.leaves[f"{owner}.{kind}"].detach().mean())
    if kind in ("intensity", "direction", "coefficients"):
        return 2.5 * float(scene.leaves[f"{owner}.{kind}"].detach().abs().max()) or 2.5
    if kind == "position":
        offset = scene[name].detach() - scene.bounds.mean(0)
        return max(scene.size, float(offset.norm()))
    if kind == "principal_point":
        return max(scene.width, scene.height) / 2
    return 2.0  # Radians, half diagonals, colours and codes.
