"""A batch of poses of one object: where they start, and how they are told apart."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...scene import rotations
from ...scene.camera import Camera


@dataclass(frozen=True)
class Guesses:
    rotation: Tensor
    """(B, 3, 3), from the object to the world."""
    centre: Tensor
    """(B, 3), in the world and in radii."""

    def __len__(self) -> int:
        return len(self.centre)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Self:
        return type(self)(self.rotation[rows], self.centre[rows])

    def __add__(self, other: Self) -> Self:
        rotation = torch.cat([self.rotation, other.rotation])
        return type(self)(rotation, torch.cat([self.centre, other.centre]))

    def seen_by(self, camera: Camera, radius: float) -> tuple[Tensor, Tensor]:
        """Rotations and centres in a camera's frame."""
        turn, shift = camera.R.to(self.centre), camera.t.to(self.centre) / radius
        return (turn @ self.rotation).float(), (self.centre @ turn.T + shift).float()

    def at(self, centres: Tensor, camera: Camera, radius: float) -> Self:
        """The same rotations, at (B, 3) centres in a camera's frame."""
        turn, shift = camera.R.to(self.centre), camera.t.to(self.centre) / radius
        return type(self)(self.rotation, (centres.to(shift) - shift) @ turn)

    def moved(self, turn: Tensor, shift: Tensor) -> Self:
        return type(self)(rotations.from_vector(turn) @ self.rotation, self.centre + shift)

    def apart(self, other: Self) -> Tensor:
        """(B, B'): about how far a point of the object lies between two poses, in radii."""
        turn = torch.cdist(self.rotation.flatten(1), other.rotation.flatten(1)) / math.sqrt(2)
        return turn + 0.5 * torch.cdist(self.centre, other.centre)

    def distinct(self, costs: Tensor, most: int, gap: float) -> list[int]:
        """The best rows, in order, leaving out any that lies within `gap` of a better one."""
        order = costs.argsort(stable=True)[: 8 * most]
        close, kept = (self[order].apart(self[order]) < gap).cpu().numpy(), list[int]()
        for row in range(len(order)):
            if len(kept) < most and not close[row, kept].any():
                kept.append(row)
        return [int(row) for row in order[kept]]


def all_round(count: int) -> Tensor:
    """Rotations spread evenly over all there are (super-Fibonacci spirals, Alexa 2022)."""
    place = torch.arange(count, dtype=torch.float64) + 0.5
    inner, outer = (place / count).sqrt(), (1 - place / count).sqrt()
    a, b = math.tau * place / math.sqrt(2), math.tau * place / 1.533751168755204
    axis = torch.stack([inner * a.sin(), inner * a.cos(), outer * b.sin()], dim=1)
    angle = 2 * torch.atan2(axis.norm(dim=1), outer * b.cos())
    return rotations.from_vector(axis * (angle / axis.norm(dim=1))[:, None])


def in_balls(count: int) -> tuple[Tensor, Tensor]:
    """Pairs of points spread evenly within two unit balls. The first pair is their centres."""
    points = 2 * torch.quasirandom.SobolEngine(6).draw(8 * count, dtype=torch.float64)[1:] - 1
    pairs = points.view(-1, 2, 3)
    first, second = pairs[(pairs.norm(dim=2) <= 1).all(1)][:count].unbind(1)
    return first, second
