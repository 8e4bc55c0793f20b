"""Preconditioners, which keep Adam's steps on vertices and textures smooth.

Adam scales each number's step on its own, so it tears a mesh and speckles a texture while the loss
falls. A preconditioner filters the gradient before Adam sees it, and the step that Adam proposes.
The leaf stays the parameter itself, and its `.grad` stays the true gradient.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ..geometry import texels
from ..geometry.smoothing import Smoother

WIDENINGS = (16.0, 2.8, 1.0)
"""What the amount of smoothing is multiplied by at each pyramid level, from coarse to fine. It
starts wide, so that a mesh moves as one piece until it is close enough to bend."""
STEPS_PER_WIDENING = 50
"""How long each widening lasts in a loop without a pyramid: a quarter of a default fit."""


def widening_after(steps: int) -> float:
    """The widening in a loop that has no pyramid, once it has taken so many steps."""
    return WIDENINGS[min(steps // STEPS_PER_WIDENING, len(WIDENINGS) - 1)]


@dataclass(frozen=True)
class Preconditioner(ABC):
    """Filters the steps of one leaf. It has no state that a step changes."""

    amount: float
    """The strength of the smoothing, before it is widened. 0 gives plain steps."""

    def gradient(self, gradient: Tensor, widening: float) -> Tensor:
        """The gradient that Adam takes in place of the true one, of the same shape."""
        return gradient

    @abstractmethod
    def step(self, step: Tensor, rms: Tensor, epsilon: float, widening: float) -> Tensor:
        """The step to take in place of Adam's, whose denominator was ``rms + epsilon``."""


@dataclass(frozen=True)
class LaplacianPreconditioner(Preconditioner):
    """Diffuses a (V, 3) gradient over a mesh (Nicolet et al. 2021).

    `amount` is the distance that it diffuses, as a share of the mesh's diagonal.
    """

    smoother: Smoother

    def gradient(self, gradient: Tensor, widening: float) -> Tensor:
        return self.smoother(gradient, self.amount * widening)

    def step(self, step: Tensor, rms: Tensor, epsilon: float, widening: float) -> Tensor:
        """Use one denominator for each axis, since one for each number would undo the smoothing."""
        if not self.amount:
            return step
        return step * ((rms + epsilon) / rms.amax(dim=0).clamp_min(1e-30))


@dataclass(frozen=True)
class PullPushPreconditioner(Preconditioner):
    """Spreads the step of an (H, W, 3) texture by pull-push interpolation.

    A texel follows its neighbours the more, the weaker its own gradients have been. So texels that
    are hardly seen do not speckle, and those that no view sees are filled in.
    """

    texels_per_pixel: float
    """The texture's area over a view's. The larger it is, the less the views say of each texel."""

    def step(self, step: Tensor, rms: Tensor, epsilon: float, widening: float) -> Tensor:
        if not self.amount:
            return step
        red, green, blue = rms.float().unbind(-1)
        confidence = torch.add(red, green).add_(blue).contiguous()
        seen = (confidence > 1e-17).count_nonzero().clamp_min(1)  # Above three of Adam's epsilons.
        mean_confidence = float(confidence.sum() / seen)
        prior = self.amount * widening * self.texels_per_pixel * mean_confidence + 1e-30
        return texels.pull_push_(step.float().contiguous(), confidence, prior).to(step)
