"""Applies a parameter's spec to a value: its default, its full shape, and the checks on it."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..errors import InputError
from . import rotations
from .specs import Chart, ParameterSpec

if TYPE_CHECKING:
    from .scene import Scene


def as_tensor(name: str, value: Any) -> Tensor:
    """A tensor as it is, or numbers as a float64 one. `name` is for the error message."""
    try:
        return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a number or a regular array of numbers") from error


def default(scene: "Scene", owner: str, spec: ParameterSpec) -> Tensor:
    """A parameter's value when nothing is bound to it."""
    if spec.default is not None:
        return spec.default(scene, owner)
    record = scene.objects.get(owner) or scene.lights.get(owner) or scene.models[owner]
    value: Tensor = getattr(record, spec.kind)
    return value


def shape(scene: "Scene", owner: str, spec: ParameterSpec, value: Tensor) -> tuple[int, ...]:
    """A parameter's full shape. Some kinds allow several, and `value` then decides."""
    if spec.shape is not None:
        return spec.shape(scene, owner, value)
    if spec.domain == "vertex":
        return tuple(scene.objects[owner].mesh.vertices.shape)
    return tuple(default(scene, owner, spec).shape)


def check(scene: "Scene", owner: str, spec: ParameterSpec, value: Tensor) -> None:
    """Refuse a value that does not broadcast to the parameter's shape, or that it cannot take."""
    name, expected = spec.of(owner), shape(scene, owner, spec, value)
    pairs = zip(reversed(value.shape), reversed(expected), strict=False)
    broadcasts = value.ndim <= len(expected) and all(given in (1, full) for given, full in pairs)
    if not broadcasts or (spec.chart and value.shape[-2:] != expected[-2:]):
        raise InputError(f"{name} must have shape {expected}, not {tuple(value.shape)}")
    if spec.chart and value.ndim > 1:
        rotations.check(value[..., :3, :3], f"the 3x3 part of {name}")
    if spec.chart is Chart.RIGID:
        last_row_error = (value[..., 3, :] - value.new_tensor([0, 0, 0, 1])).abs().max()
        if last_row_error > 1e-5:
            raise InputError(
                f"the last row of {name} must be 0, 0, 0, 1; is the matrix transposed?"
            )
    if spec.positive and not (value > 0).all():
        raise InputError(f"{name} must be above 0")
