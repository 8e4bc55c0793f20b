"""Rotations and rigid motions."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from ..errors import InputError


def as_matrix(rotation: Tensor) -> Tensor:
    """A 3x3 matrix as it is, or the one for three angles in degrees about x, then y, then z."""
    if rotation.ndim != 1:
        return rotation
    x, y, z = from_vector(rotation.deg2rad().diag())
    return torch.linalg.multi_dot([z, y, x])  # type: ignore[no-any-return]


def from_vector(turn: Tensor) -> Tensor:
    """(..., 3, 3) matrices from (..., 3) rotation vectors in radians, by Rodrigues' formula.

    Its gradient is finite everywhere. It is written out because roma takes a second to import.
    """
    identity = torch.eye(3, dtype=turn.dtype, device=turn.device)
    skew = torch.linalg.cross(identity.expand(*turn.shape, 3), turn[..., None, :])
    half_turns = (turn.square().sum(-1) + 1e-20).sqrt()[..., None, None] / math.pi
    linear = half_turns.sinc()  # sin(a) / a
    quadratic = (half_turns / 2).sinc().square() / 2  # (1 - cos(a)) / a²
    return torch.addcmul(identity + skew * linear, skew @ skew, quadratic)


def check(matrix: Tensor, name: str) -> None:
    """Refuse what is no rotation, even to the precision with which people write one down."""
    matrix = matrix.detach().double()
    error = (matrix @ matrix.mT - torch.eye(3).to(matrix)).flatten(-2).norm(dim=-1)
    if not ((error < 1e-2) & (matrix.det() > 0)).all():
        raise InputError(f"{name} is not a rotation: it must be orthonormal, with determinant +1")


def affine(linear: Tensor, translation: Tensor) -> Tensor:
    """The (..., 4, 4) matrices of ``x -> linear x + translation``."""
    rows = torch.cat([linear, translation.unsqueeze(-1)], dim=-1)
    return torch.cat([rows, _last_row(rows.shape[:-2], rows.dtype, rows.device)], dim=-2)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _last_row(batch: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.eye(4, dtype=dtype, device=device)[3:].expand(*batch, 1, 4)


def retract(
    rotation: Tensor, translation: Tensor, tangent: Tensor, pivot: Tensor, unit: float
) -> tuple[Tensor, Tensor]:
    """Move a rigid motion, (..., 3, 3) and (..., 3), by a tangent vector in its target frame.

    Args:
        tangent: (..., 3), a rotation vector; or (..., 6), followed by a shift in lengths of `unit`.
        pivot: (3,), the point of the motion's source frame that the rotation leaves in place.
    """
    tangent = tangent.to(rotation)
    turned = from_vector(tangent[..., :3]) @ rotation
    translation = translation + (rotation - turned) @ pivot
    return turned, translation + tangent[..., 3:] * unit if tangent.shape[-1] > 3 else translation
