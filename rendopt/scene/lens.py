"""Lens distortion, in OpenCV's two models."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import InputError

NEWTON_STEPS = 12
"""The most iterations that invert a lens. A point that needs more is taken to have no inverse."""


@dataclass(frozen=True)
class Lens:
    """Distorts normalised image coordinates, ``(x / z, y / z)``, before K makes them pixels."""

    coefficients: tuple[float, ...]
    """k1, k2, p1, p2, k3, k4, k5, k6, or a fisheye's k1 to k4. Those that are left out are 0."""
    fisheye: bool = False

    def __post_init__(self) -> None:
        if len(self.coefficients) > (most := 4 if self.fisheye else 8):
            raise InputError(f"this lens has up to {most} numbers, not {len(self.coefficients)}")

    def distort(self, points: Tensor) -> Tensor:
        """Where the lens shows (..., 2) points, both in normalised image coordinates."""
        padded = (*self.coefficients, *[0.0] * 8)[:8]
        x, y = points.unbind(-1)
        r2 = x * x + y * y
        if self.fisheye:
            k1, k2, k3, k4 = padded[:4]
            radius = (r2 + 1e-24).sqrt()
            angle = radius.atan()
            a2 = angle * angle
            bent = angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4))))
            return points * (bent / radius)[..., None]
        k1, k2, p1, p2, k3, k4, k5, k6 = padded
        gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        across = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        down = y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
        return torch.stack([across, down], dim=-1)

    def undistort(self, seen: Tensor) -> Tensor:
        """The inverse of `distort`, and NaN where the lens shows no point. It has a gradient."""
        goal = points = seen.detach().double()
        nudges = torch.eye(2).to(goal) * 1e-7
        for _ in range(NEWTON_STEPS):
            here = self.distort(points)
            # The Jacobian [[a, b], [c, d]], by forward differences.
            (a, c), (b, d) = (((self.distort(points + n) - here) * 1e7).unbind(-1) for n in nudges)
            det = a * d - b * c
            inverse = torch.stack([d, -b, -c, a], -1).unflatten(-1, (2, 2)) / det[..., None, None]
            missed = (goal - here).abs().amax(-1)
            points = points + (inverse * (goal - here)[..., None, :]).sum(-1)
            if not (missed > 1e-9).any():
                break
        # Far out, a polynomial folds back, and shows points there a second time.
        found = (missed < 1e-6) & (det > 0) & ((points * goal).sum(-1) >= 0)
        change = (inverse.nan_to_num(0, 0, 0) * (seen - goal)[..., None, :]).sum(-1)
        return torch.where(found[..., None], points + change, torch.nan).to(seen.dtype)
