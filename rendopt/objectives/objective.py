"""A scene's objective, and the pyramid of coarser ones that leads up to it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ..optim.loop import Level
from ..optim.preconditioners import WIDENINGS
from ..rendering.protocol import Rendering
from ..rendering.render import render_through
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from .fused import FusedLoss
from .losses import image_loss, keypoint_loss
from .observation import Observation
from .priors import PRIORS
from .targets import Targets

COARSE_LEVELS = ((0.25, 4), (0.55, 2))
"""For each coarse level: the progress at which it ends, and the factor by which its images are
smaller. Together they take about half of the steps, and under a fifth of the time."""
MIN_SIDE = 32
"""No level's images are smaller than this, below which thin parts fall between the samples."""
MAX_FIRST_SIDE = 256
"""The coarse levels of large images shrink further, until the first is no larger than this. An
outline's gradient reaches one pixel, so a far start needs few pixels whatever the photo has."""


@dataclass(frozen=True)
class Objective:
    """What one stage of a fit lowers, and by which parameters."""

    targets: Targets
    weights: Mapping[str, float]
    """The weight of each loss term, by name."""
    parameters: Sequence[str]
    functions: Mapping[str, Callable[[Rendering, Scene], Tensor]] = field(default_factory=dict)
    """The terms that are not built in."""
    batch: int | None = None
    """How many views each step renders. None is all of them."""
    resolution: float = 1.0
    """The size of the images, as a share of the cameras'."""
    photos: Mapping[int, Observation] = field(default_factory=dict)
    """By view, if the objective is their likelihood. `weights` then only names its terms."""


class ViewSampler:
    """Deals out the views in batches, without replacement. A batch of None is all of the views."""

    def __init__(self, count: int, batch: int | None) -> None:
        self._count = count
        self._batch = batch or count
        self.is_random = self._batch < count
        self.pending: list[list[int] | None] = []
        """The batches that are left of this epoch."""

    def epoch(self, shuffle: bool = False) -> list[list[int] | None]:
        """Batches that hold each view once."""
        if not self.is_random:
            return [None]
        order = torch.randperm(self._count) if shuffle else torch.arange(self._count)
        return [batch.tolist() for batch in order.split(self._batch)]

    def next(self) -> list[int] | None:
        self.pending = self.pending or self.epoch(shuffle=True)
        return self.pending.pop(0)


class SceneLoss:
    """The weighted terms of an objective, on images `shrink` times smaller than its own."""

    def __init__(self, scene: Scene, objective: Objective, shrink: int = 1) -> None:
        self._scene, self._objective = scene, objective
        self._canvas = scene.width, scene.height
        self._size = tuple(side // shrink for side in _image_size(scene, objective))
        targets, weights = objective.targets, objective.weights
        self._targets = targets if self._size == self._canvas else targets.resized(*self._size)
        self._unrendered = {name: make(scene) for name, make in PRIORS.items() if name in weights}
        if "keypoints" in weights:
            self._unrendered["keypoints"] = partial(keypoint_loss, scene, targets)
        self._rendered = {name: weights[name] for name in weights if name not in self._unrendered}
        self.fused = FusedLoss.of(scene, self._targets, self._rendered)
        """The image terms as the rasteriser takes them, if it can."""

    def of_views(self, views: list[int] | None) -> dict[str, Tensor]:
        scene, objective = self._scene, self._objective
        terms = {name: objective.weights[name] * term() for name, term in self._unrendered.items()}
        if not self._rendered:
            return terms
        viewport = Viewport.of(scene, views, self._size[0], self._size[1], self._canvas)
        if self.fused is not None:
            return terms | self.fused(viewport, views)
        rendering, targets = render_through(scene, viewport), self._targets.of(views)
        for name, weight in self._rendered.items():
            if name in objective.functions:
                terms[name] = weight * objective.functions[name](rendering, scene)
            else:
                terms[name] = weight * image_loss(name, rendering, targets, scene.size)
        return terms

    def of_next_batch(self, sampler: ViewSampler) -> dict[str, Tensor]:
        return self.of_views(sampler.next())

    @torch.no_grad()
    def of_all_batches(self, sampler: ViewSampler) -> dict[str, Tensor]:
        """The terms over every view, in the memory of one batch, and so without a gradient."""
        count = len(self._scene.cameras)
        parts = [(self.of_views(views), len(views or ()) / count) for views in sampler.epoch()]
        return {
            name: torch.stack([terms[name] * share for terms, share in parts]).sum()
            for name in self._objective.weights
        }


def pyramid(
    scene: Scene, objective: Objective, sampler: ViewSampler, coarse_to_fine: bool
) -> list[Level]:
    """The levels of a stage. The last is the objective itself: all views, at its own resolution.

    Small images cost little, and blur the detail in which a far start would catch. The
    preconditioners' smoothing narrows in step with them. With batches, the last level is used only
    to judge the start and the result.
    """

    def level(loss: SceneLoss, until: float, widening: float) -> Level:
        replayable = loss.fused is not None and not sampler.is_random and not scene.models
        function = partial(loss.of_next_batch, sampler)
        return Level(function, until, sampler.is_random, widening, replayable)

    levels = []
    for index, (until, shrink) in enumerate(COARSE_LEVELS if coarse_to_fine else ()):
        loss = SceneLoss(scene, objective, _useful_shrink(scene, objective, shrink))
        levels.append(level(loss, until, WIDENINGS[index]))
    full = SceneLoss(scene, objective)
    if not sampler.is_random:
        return [*levels, level(full, math.inf, WIDENINGS[-1])]
    return [*levels, level(full, 1.0, WIDENINGS[-1]), Level(partial(full.of_all_batches, sampler))]


def _image_size(scene: Scene, objective: Objective) -> list[int]:
    return [max(1, round(side * objective.resolution)) for side in (scene.width, scene.height)]


def _useful_shrink(scene: Scene, objective: Objective, shrink: int) -> int:
    """A coarse level's factor, kept within `MIN_SIDE` and `MAX_FIRST_SIDE`."""
    moves = any(scene.table.spec(name).moves_geometry for name in objective.parameters)
    # Only motion gains from small images, and a user's own loss may expect images of one size.
    if objective.functions or not moves:
        return 1
    side = min(_image_size(scene, objective))
    shrink <<= ((side - 1) // (COARSE_LEVELS[0][1] * MAX_FIRST_SIDE)).bit_length()
    while shrink > 1 and side // shrink < MIN_SIDE:
        shrink //= 2
    return shrink
