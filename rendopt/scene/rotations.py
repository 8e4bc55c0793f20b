"""Rotations and rigid motions."""

import roma
import torch
from torch import Tensor

from ..errors import InputError


def as_matrix(rotation: Tensor) -> Tensor:
    """A 3x3 matrix as it is, or the one for three angles in degrees about x, then y, then z."""
    matrix: Tensor = (
        roma.euler_to_rotmat("xyz", rotation, degrees=True) if rotation.ndim == 1 else rotation
    )
    return matrix


def from_vector(turn: Tensor) -> Tensor:
    """The matrix for an axis times an angle in radians. Its gradient is finite everywhere."""
    matrix: Tensor = roma.rotvec_to_rotmat(turn)
    return matrix


def check(matrix: Tensor, name: str) -> None:
    """Refuse what is no rotation, even to the precision with which people write one down."""
    matrix = matrix.detach().double()
    error = (matrix @ matrix.mT - torch.eye(3).to(matrix)).flatten(-2).norm(dim=-1)
    if not ((error < 1e-2) & (matrix.det() > 0)).all():
        raise InputError(f"{name} is not a rotation: it must be orthonormal, with determinant +1")


def affine(linear: Tensor, translation: Tensor) -> Tensor:
    """The 4x4 matrix of ``x -> linear x + translation``."""
    top = torch.cat([linear, translation[..., None]], dim=-1)
    bottom = top.new_tensor([0, 0, 0, 1]).expand(*top.shape[:-2], 1, 4)
    return torch.cat([top, bottom], dim=-2)


def turned(
    rotation: Tensor, translation: Tensor, turn: Tensor, pivot: Tensor
) -> tuple[Tensor, Tensor]:
    """Turn a rigid motion further, leaving the point `pivot` of its source frame where it is."""
    new = from_vector(turn) @ rotation
    return new, translation + (rotation - new) @ pivot
