"""A scene's objective, and the coarser ones that lead up to it."""

from collections.abc import Mapping

from torch import Tensor

from ..renderers import render
from ..scene import Scene
from ..scene.smooth_steps import smoothing_of
from .loop import Objective, Stage
from .losses import Targets, compare

COARSE_STAGES = ((0.25, 4), (0.55, 2))
"""Until what progress each lasts, and how many times smaller its images are."""

SMALLEST_SIDE = 48
LARGEST_FIRST_SIDE = 256


def objectives(
    scene: Scene, targets: Targets, weights: Mapping[str, float], coarse_to_fine: bool
) -> tuple[Objective, list[Stage]]:
    """The loss at full size, and the stages before it.

    Small images cost little, and blur the detail in which a far start would catch. Per-vertex
    smoothing narrows in step with them.
    """
    smoothings = [s for leaf in scene.leaves.values() if (s := smoothing_of(leaf))]

    def objective(stage: int, shrink: int) -> Objective:
        width, height = scene.width // shrink, scene.height // shrink
        own = targets if shrink == 1 else targets.resized(width, height)

        def loss() -> dict[str, Tensor]:
            for smoothing in smoothings:
                smoothing.stage = stage
            return compare(render(scene, width=width, height=height), own, weights, scene.size)

        return loss

    stages = []
    side = min(scene.width, scene.height)
    extra = 2 ** ((side - 1) // (COARSE_STAGES[0][1] * LARGEST_FIRST_SIDE)).bit_length()
    for stage, (until, shrink) in enumerate(COARSE_STAGES if coarse_to_fine else ()):
        shrink *= extra
        while shrink > 1 and side // shrink < SMALLEST_SIDE:
            shrink //= 2
        stages.append(Stage(objective(stage, shrink), until))
    return objective(len(COARSE_STAGES), 1), stages
