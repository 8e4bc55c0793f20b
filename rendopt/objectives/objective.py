"""A scene's objective, and the coarser or cheaper ones that lead up to it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..names import CAMERA_KINDS, LOSS_TARGETS, SHAPING
from ..optim.preconditioners import smoothing_of
from ..optim.records import Stage
from ..rendering.protocol import Rendering
from ..rendering.render import render_through
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from . import priors
from .fused import Fusion
from .losses import image_loss, keypoint_loss
from .targets import Targets

COARSE_STAGES = ((0.25, 4), (0.55, 2))
"""Until what progress each lasts, and how many times smaller its images are."""

SMALLEST_SIDE = 32
LARGEST_FIRST_SIDE = 256

MOVING = (*SHAPING, *CAMERA_KINDS, "code")
PRIORS = {"smoothness": priors.smoothness, "distance": priors.distance}

CustomLoss = Callable[[Rendering, Scene], Tensor]
Loss = Callable[[list[int] | None], dict[str, Tensor]]
"""Of some views, or of all."""


@dataclass(frozen=True)
class Goal:
    """What a fit lowers."""

    targets: Targets
    weights: Mapping[str, float]
    parameters: Sequence[str] = ()
    """The leaves that are stepped towards it."""
    functions: Mapping[str, CustomLoss] = field(default_factory=dict)
    """For the weights that are not built in."""
    batch: int | None = None
    """How many views each step renders. By default, all."""
    resolution: float = 1.0
    """A share of the cameras' size."""


def batches(scene: Scene, batch: int | None, shuffle: bool = False) -> list[list[int] | None]:
    """All views, `batch` at a time. None stands for all at once."""
    count = len(scene.cameras)
    if batch is None or batch >= count:
        return [None]
    return [
        part.tolist() for part in (torch.randperm if shuffle else torch.arange)(count).split(batch)
    ]


def stages_of(scene: Scene, goal: Goal, coarse_to_fine: bool) -> list[Stage]:
    """The last is the loss of all views at the goal's resolution. The others stand in for it.

    Small images cost little, and blur the detail in which a far start would catch. Smoothing
    narrows in step with them.
    """
    width, height = (max(1, round(n * goal.resolution)) for n in (scene.width, scene.height))
    smoothings = [s for leaf in scene.leaves.values() if (s := smoothing_of(leaf))]
    unrendered = {name: make(scene) for name, make in PRIORS.items() if name in goal.weights}
    if "keypoints" in goal.weights:
        unrendered["keypoints"] = lambda: keypoint_loss(scene, goal.targets)
    of_images = {name: own for name, own in goal.weights.items() if name not in unrendered}
    all_views = batches(scene, goal.batch)

    def objective(stage: int, shrink: int) -> tuple[Loss, bool]:
        """With whether it is steady."""
        size = width // shrink, height // shrink
        targets = (
            goal.targets if size == (scene.width, scene.height) else goal.targets.resized(*size)
        )

        fusion = Fusion.of(scene, targets, of_images)

        def loss(views: list[int] | None) -> dict[str, Tensor]:
            for smoothing in smoothings:
                smoothing.stage = stage
            terms = {name: goal.weights[name] * term() for name, term in unrendered.items()}
            if not of_images:
                return terms
            viewport = Viewport.of(scene, views, *size, (scene.width, scene.height))
            if fusion is not None:
                return terms | fusion(viewport, views)
            rendering, own = render_through(scene, viewport), targets.of(views)
            for name, weight in of_images.items():
                if name in goal.functions:
                    terms[name] = weight * goal.functions[name](rendering, scene)
                else:
                    kind = LOSS_TARGETS[name]
                    terms[name] = weight * image_loss(name, kind, rendering, own, scene.size)
            return terms

        return loss, fusion is not None and len(all_views) == 1 and not scene.models

    def next_batch() -> list[int] | None:
        waiting[:] = waiting or batches(scene, goal.batch, shuffle=True)
        return waiting.pop(0)

    def stage_of(loss: Loss, steady: bool, until: float) -> Stage:
        return Stage(lambda: loss(next_batch()), until, len(all_views) > 1, waiting, steady)

    waiting: list[list[int] | None] = []
    stages, side = [], min(width, height)
    extra = 2 ** ((side - 1) // (COARSE_STAGES[0][1] * LARGEST_FIRST_SIDE)).bit_length()
    # Only motion gains from small images, and a user's own loss may expect images of one size.
    shrinks = not goal.functions and any(
        name.rpartition(".")[2] in MOVING for name in goal.parameters
    )
    for stage, (until, shrink) in enumerate(COARSE_STAGES if coarse_to_fine else ()):
        shrink = shrink * extra if shrinks else 1
        while shrink > 1 and side // shrink < SMALLEST_SIDE:
            shrink //= 2
        stages.append(stage_of(*objective(stage, shrink), until))
    fine, steady = objective(len(COARSE_STAGES), 1)
    if len(all_views) == 1:
        return [*stages, stage_of(fine, steady, math.inf)]

    @torch.no_grad()
    def whole() -> dict[str, Tensor]:
        """Only the start and the end are judged on every view, so this needs no gradient."""
        parts = [(fine(views), len(views or ()) / len(scene.cameras)) for views in all_views]
        return {
            name: torch.stack([terms[name] * share for terms, share in parts]).sum()
            for name in goal.weights
        }

    return [*stages, stage_of(fine, steady, 1.0), Stage(whole, math.inf)]
