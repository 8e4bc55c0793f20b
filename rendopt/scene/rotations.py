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
    """The matrix for an axis times an angle in radians, by Rodrigues' formula.

    Its gradient is finite everywhere. It is written out because roma takes a second to import.
    """
    identity = torch.eye(3, dtype=turn.dtype, device=turn.device)
    skew = torch.linalg.cross(identity.expand(*turn.shape, 3), turn[..., None, :])
    half_turns = (turn.square().sum(-1) + 1e-20).sqrt()[..., None, None] / math.pi
    first, second = half_turns.sinc(), (half_turns / 2).sinc().square() / 2
    return torch.addcmul(identity + skew * first, skew @ skew, second)


def check(matrix: Tensor, name: str) -> None:
    """Refuse what is no rotation, even to the precision with which people write one down."""
    matrix = matrix.detach().double()
    error = (matrix @ matrix.mT - torch.eye(3).to(matrix)).flatten(-2).norm(dim=-1)
    if not ((error < 1e-2) & (matrix.det() > 0)).all():
        raise InputError(f"{name} is not a rotation: it must be orthonormal, with determinant +1")


def affine(linear: Tensor, translation: Tensor) -> Tensor:
    """The 4x4 matrix of ``x -> linear x + translation``."""
    rows = torch.cat([linear, translation.unsqueeze(-1)], dim=-1)
    return torch.cat([rows, _last_row(rows.shape[:-2], rows.dtype, rows.device)], dim=-2)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _last_row(batch: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.eye(4, dtype=dtype, device=device)[3:].expand(*batch, 1, 4)


def turned(
    rotation: Tensor, translation: Tensor, turn: Tensor, pivot: Tensor
) -> tuple[Tensor, Tensor]:
    """Turn a rigid motion further, leaving the point `pivot` of its source frame where it is."""
    new = from_vector(turn) @ rotation
    return new, translation + (rotation - new) @ pivot
