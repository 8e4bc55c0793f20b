"""What is unknown about an object, and the poses and steps that this allows."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .hypotheses import Hypotheses
from .object_model import ObjectModel

Limits = tuple[Tensor, Tensor]
"""The lowest and the highest value of a parameter, which broadcast to its shape."""


@dataclass(frozen=True)
class Unknowns:
    """What a fit leaves open about one object. By default, that is its rigid pose."""

    rotation: bool = True
    translation: bool = True
    """Whether its origin may move. If not, it turns and grows about that origin."""
    scale: bool = False
    """Whether it may grow, by one factor along all axes."""
    albedo: bool = False
    """Whether its colours only stand in for a pattern that has yet to be fitted."""
    translation_limits: Limits | None = None
    scale_limits: Limits | None = None


class Freedom:
    """The degrees of freedom of one search, which starts at `start`.

    `metric` says that the photos measure lengths, as depth or a second viewpoint does. Without
    that, a larger object that is further away looks the same, and so the scale is held.
    """

    def __init__(
        self, unknowns: Unknowns, model: ObjectModel, start: Hypotheses, metric: bool
    ) -> None:
        self._offset = model.centre.double() / model.radius
        origin = self._origins(start)[0]
        self._origin_limits = None if unknowns.translation else (origin, origin)
        if unknowns.translation_limits is not None:
            low, high = (limit.to(origin) / model.radius for limit in unknowns.translation_limits)
            self._origin_limits = low.expand(3), high.expand(3)
        self._size_limits = 0.0, math.inf
        if unknowns.scale_limits is not None:
            low, high = (limit / model.scale for limit in unknowns.scale_limits)
            self._size_limits = float(low.max()), float(high.min())
        axes = (
            [True] * 3 if self._origin_limits is None else torch.lt(*self._origin_limits).tolist()
        )
        self.turns = unknowns.rotation
        self.shifts = any(axes)
        self.grows = unknowns.scale and (metric or not all(axes))
        self._free = [self.turns] * 3 + axes + ([True] if self.grows else [])

    def basis(self, hypotheses: Hypotheses) -> Tensor | None:
        """Return (B, 6 or 7, n) columns that span the allowed updates, or None if all are allowed.

        An update acts about the object's centre, whereas its parameters act about its origin. With
        ``a`` from the origin to the centre, a rotation ``ω`` and a growth ``g`` about the origin
        also shift the centre by ``cross(ω, a) + g a``.
        """
        if all(self._free):
            return None
        arm = hypotheses.rotation @ self._offset
        basis = torch.eye(len(self._free)).to(arm).repeat(len(arm), 1, 1)
        basis[:, 3:6, :3] = torch.linalg.cross(basis[:, :3, :3], arm[:, None]).mT
        basis[:, 3:6, 6:] = arm[..., None]
        return basis[:, :, self._free]

    def confined(self, hypotheses: Hypotheses) -> Hypotheses:
        """Return the hypotheses with their sizes and their origins moved within the limits."""
        if self.grows:
            hypotheses = replace(hypotheses, size=hypotheses.size.clamp(*self._size_limits))
        if self._origin_limits is None:
            return hypotheses
        origins = self._origins(hypotheses)
        excess = origins - origins.clamp(*self._origin_limits)
        return replace(hypotheses, centre=hypotheses.centre - excess)

    def _origins(self, hypotheses: Hypotheses) -> Tensor:
        return hypotheses.centre - hypotheses.size[:, None] * (hypotheses.rotation @ self._offset)
