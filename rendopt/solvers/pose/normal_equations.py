"""Builds and solves the Gauss-Newton normal equations of a batch of hypotheses.

A pose update is ``δ = (ω, v)``. It moves a point ``p`` of an object with centre ``c`` by
``cross(ω, p - c) + v``, to first order. Each residual ``r`` depends on the pose through one point,
so its Jacobian follows from its gradient ``g = ∂r/∂p``::

    J = ∂r/∂δ = [cross(p - c, g), g]

A *system* is the (B, 7, 7) matrix ``[J r]ᵀ W [J r]``. Its upper left 6x6 block is ``JᵀWJ``, and
the column beside that is ``JᵀWr``. The systems of different terms and photos add. Where the
scale is fitted, ``δ`` ends with a growth that moves ``p`` along ``p - c``. ``J`` then gains the
column ``g·(p - c)``, and a system is 8x8.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .options import PoseOptions
from .residuals import Residuals


def system_of(residuals: Residuals, centre: Tensor, grows: bool = False) -> Tensor:
    """Return the system for rotations and, if it `grows`, scalings about (B, 1, 3) centres.

    It is in camera axes, and is a mean over the residuals, so that their number does not change a
    term's influence.
    """
    value, point, gradient, weight = residuals
    by_rotation = torch.linalg.cross(point - centre, gradient)
    by_growth = [((point - centre) * gradient).sum(-1, keepdim=True)] if grows else []
    rows = torch.cat([by_rotation, gradient, *by_growth, value[..., None]], dim=-1)
    rows = rows.nan_to_num(0, 0, 0)
    return (rows * (weight.nan_to_num(0, 0, 0) / weight.shape[1])[..., None]).mT @ rows


def in_world_axes(system: Tensor, camera_from_world: Tensor) -> Tensor:
    """Re-express a system in world axes, given the camera's (3, 3) rotation ``R``.

    Both ``ω`` and ``v`` turn with the axes, so ``J_world = J_camera diag(R, R)``.
    """
    rotation = camera_from_world.to(system.device, torch.float64)
    axes: Tensor = torch.block_diag(rotation, rotation, torch.eye(system.shape[1] - 6).to(rotation))
    return axes.T @ system.double() @ axes


def damped_step(
    system: Tensor,
    sight_line: Tensor,
    damping: float,
    options: PoseOptions,
    basis: Tensor | None = None,
) -> Tensor:
    """Return (B, 6 or 7) updates ``δ = -(JᵀWJ + λ D)⁻¹ JᵀWr``, shortened to the options' limits.

    ``λ`` is `damping` times the mean diagonal entry of ``JᵀWJ``. `sight_line` holds the (B, 3)
    vectors from the camera to the object, in radii and in the system's axes. An image changes
    less with a shift along that line than across it, by a factor of the distance. The metric ``D``
    is the identity, except that it damps and limits such a shift less by the same factor.

    With a `basis` from `Freedom`, each update is the best one in the span of its columns.
    """
    hessian, gradient = system[:, :-1, :-1], system[:, :-1, -1:]
    along = normalize(sight_line)[:, :, None] * normalize(sight_line)[:, None]
    metric = torch.eye(hessian.shape[1]).to(hessian).repeat(len(system), 1, 1)
    metric[:, 3:6, 3:6] -= along * (1 - 1 / sight_line.square().sum(1).clamp_min(1))[:, None, None]
    diagonal = hessian.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
    damped = hessian + (damping * diagonal + 1e-9) * metric
    if basis is not None:
        damped, gradient = basis.mT @ damped @ basis, basis.mT @ gradient
    step: Tensor = -torch.linalg.solve_ex(damped, gradient)[0].nan_to_num(0, 0, 0)
    step = step if basis is None else basis @ step
    turn = torch.cat([step[:, :3, 0], step[:, 6:, 0]], dim=1).norm(dim=1) / options.max_turn
    shift = (step[:, 3:6].mT @ metric[:, 3:6, 3:6] @ step[:, 3:6]).flatten().sqrt()
    return step[..., 0] / (shift / options.max_shift).maximum(turn).clamp_min(1)[:, None]
