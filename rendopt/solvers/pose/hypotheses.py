"""Batches of pose hypotheses, and the low-discrepancy samples from which they start."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ...scene import rotations
from ...scene.camera import Camera

CANDIDATES_PER_PLACE = 8
"""`distinct` looks at this many hypotheses for each that it may keep, as its work is quadratic."""


@dataclass(frozen=True)
class Hypotheses:
    """B candidate poses of one object, in float64. They index and concatenate as a list does."""

    rotation: Tensor
    """(B, 3, 3) rotations from the object's frame to the world's."""
    centre: Tensor
    """(B, 3) positions of the object's centre in the world frame, in the model's radii."""
    size: Tensor
    """(B,) factors on the model's size. They are 1 unless the scale is fitted."""

    def __len__(self) -> int:
        return len(self.centre)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Self:
        return type(self)(self.rotation[rows], self.centre[rows], self.size[rows])

    def __add__(self, other: Self) -> Self:
        rotation = torch.cat([self.rotation, other.rotation])
        centre = torch.cat([self.centre, other.centre])
        return type(self)(rotation, centre, torch.cat([self.size, other.size]))

    def in_camera(self, camera: Camera, radius: float) -> tuple[Tensor, Tensor]:
        """Return the (B, 3, 3) rotations and (B, 3) centres in the camera frame, in float32.

        `radius` is the model's, in scene units. The centres are in each hypothesis's own radii.
        """
        turn, shift = camera.R.to(self.centre), camera.t.to(self.centre) / radius
        centre = (self.centre @ turn.T + shift) / self.size[:, None]
        return (turn @ self.rotation).float(), centre.float()

    def centred_at(self, centres: Tensor, camera: Camera, radius: float) -> Self:
        """Return the same rotations at (B, 3) centres that are given in the camera frame."""
        turn, shift = camera.R.to(self.centre), camera.t.to(self.centre) / radius
        return replace(self, centre=(centres.to(shift) * self.size[:, None] - shift) @ turn)

    def moved(self, turn: Tensor, shift: Tensor) -> Self:
        """Apply (B, 3) rotation vectors about the centres and (B, 3) shifts, in world axes."""
        centre = self.centre + shift * self.size[:, None]
        return type(self)(rotations.from_vector(turn) @ self.rotation, centre, self.size)

    def grown(self, growth: Tensor) -> Self:
        """Scale about the centres, by factors whose (B,) logarithms are given."""
        return replace(self, size=self.size * growth.exp())

    def distances(self, other: Self, shift_weight: float = 0.5) -> Tensor:
        """Return (B, B') rough distances that a surface point moves between poses, in radii.

        A radius of translation counts `shift_weight` as much as a radian of rotation. The default
        is below 1 because hypotheses in one minimum still differ along the line of sight.
        """
        turn = torch.cdist(self.rotation.flatten(1), other.rotation.flatten(1)) / math.sqrt(2)
        shift = torch.cdist(self.centre, other.centre) / self.size[:, None]
        return turn + shift_weight * shift + (self.size[:, None] / other.size).log().abs()

    def distinct(self, costs: Tensor, count: int, min_distance: float) -> Self:
        """Return up to `count` hypotheses in order of their (B,) costs, by non-maximum suppression.

        A hypothesis is dropped if it lies within `min_distance` of a cheaper one that is kept.
        """
        ranked = self[costs.argsort(stable=True)[: CANDIDATES_PER_PLACE * count]]
        close = (ranked.distances(ranked) < min_distance).cpu().numpy()
        kept: list[int] = []
        for row in range(len(ranked)):
            if len(kept) < count and not close[row, kept].any():
                kept.append(row)
        return ranked[kept]


def uniform_rotations(count: int) -> Tensor:
    """Return (count, 3, 3) rotations that cover SO(3) evenly.

    They lie on a super-Fibonacci spiral (Alexa 2022), whose two irrational periods appear below.
    """
    index = torch.arange(count, dtype=torch.float64) + 0.5
    inner, outer = (index / count).sqrt(), (1 - index / count).sqrt()
    alpha, beta = math.tau * index / math.sqrt(2), math.tau * index / 1.533751168755204
    axis = torch.stack([inner * alpha.sin(), inner * alpha.cos(), outer * beta.sin()], dim=1)
    angle = 2 * torch.atan2(axis.norm(dim=1), outer * beta.cos())
    return rotations.from_vector(axis * (angle / axis.norm(dim=1))[:, None])


def unit_growths(count: int, like: Tensor) -> Tensor:
    """Return (count,) numbers spread evenly from -1 to 1 by the golden ratio. The first is zero."""
    return 2 * ((torch.arange(count).to(like) * 0.6180339887 + 0.5) % 1) - 1


def unit_perturbations(count: int, like: Tensor) -> tuple[Tensor, ...]:
    """Return (count, 3) rotation vectors and shifts, each spread evenly within the unit ball.

    The first of each is zero. They have the type and device of `like`.
    """
    # Rejection sampling from a Sobol sequence: 27% of the pairs lie within both balls.
    points = 2 * torch.quasirandom.SobolEngine(6).draw(8 * count, dtype=torch.float64)[1:] - 1
    pairs = points.view(-1, 2, 3)
    return pairs[(pairs.norm(dim=2) <= 1).all(1)][:count].to(like).unbind(1)
