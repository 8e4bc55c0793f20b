"""The settings of the pose solver.

Constants that shape a single residual stand beside its formula instead, and the thresholds for
accepting a pose are in `verdict`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Level(NamedTuple):
    """One level of the coarse-to-fine search."""

    size: int
    """The width and height of each hypothesis's render, in samples."""
    points: int
    """How many surface points are compared with the photo. The outline gets half as many."""
    steps: int
    """How many Gauss-Newton steps every hypothesis takes."""
    damping: float
    """The Levenberg damping, as a fraction of the mean diagonal entry of the normal equations."""
    kept: int = 0
    """How many hypotheses survive from the level before. The first level does not use it."""
    variants: int = 0
    """How many perturbed copies of the best survivors join them, to escape local minima."""
    scatter: float = 0.0
    """The largest perturbation of a variant, both in radians and in radii."""


@dataclass(frozen=True)
class PoseOptions:
    """How widely the solver searches, how far it steps, and how it weighs its residuals."""

    levels: tuple[Level, ...] = (
        Level(size=24, points=64, steps=5, damping=0.02),
        Level(size=32, points=128, steps=5, damping=0.01, kept=200),
        Level(size=48, points=192, steps=6, damping=0.003, kept=40, variants=48, scatter=0.3),
        Level(size=72, points=384, steps=6, damping=0.001, kept=12, variants=24, scatter=0.15),
        Level(size=144, points=1024, steps=5, damping=0.0005, kept=6),
        Level(size=320, points=3072, steps=4, damping=0.0005, kept=4),
    )
    """Renders grow as hypotheses become fewer, so that no level dominates the time. Damping falls
    as the hypotheses come close enough for the linearisation to hold."""
    coarse_levels: int = 4
    """How many levels make a rough estimate. The search on a mask guessed from a plain background
    stops after them, and the loss that is reported at each step is measured at the last of them."""

    global_hypotheses: int = 1000
    """How many rotations start a search that has no initial one. With 1,000, a rotation is
    typically 12 degrees from the nearest, which is within the reach of Gauss-Newton."""
    local_hypotheses: int = 64
    """How many perturbations of an initial pose start a search that has a mask."""
    roaming_hypotheses: int = 3000
    """How many hypotheses are spread over the photo for an object that is lost and has no mask.
    They have to cover positions as well as rotations."""
    partial_share: float = 0.25
    """The share of these numbers that a search takes if the rotation or the position is fixed."""
    start_angle: float = math.radians(50)
    """The largest error expected of an initial rotation, in radians."""
    start_shift: float = 0.5
    """The largest error expected of an initial position when there is no mask, in radii."""
    start_growth: float = math.log(1.4)
    """The largest error expected of an initial scale that no mask corrects, as a logarithm."""
    stray_cost: float = 0.15
    """The cost of each radius beyond `start_shift`. With no mask to locate the object, it keeps
    hypotheses from settling on distant clutter."""

    max_turn: float = 0.35
    """The largest rotation in one step, in radians. Beyond it, other parts come into view. A
    growth counts towards it too."""
    max_shift: float = 0.4
    """The largest translation across the line of sight in one step, in radii."""

    merge_distance: float = 0.15
    """Hypotheses closer than this, in radii, are in the same minimum, and only one is kept."""
    tie_cost: float = 0.02
    """A cost within this of the lowest is as good, since sampling alone changes costs a little."""
    max_alternatives: int = 7
    """The most poses reported beside the best. A body of revolution would have endlessly many."""

    color_weight: float = 1.0
    """The weight of the colour residuals, relative to those of the outline and the depth."""
    coverage_weight: float = 4.0
    """The weight of uncovered mask pixels. It is high, as occlusion cannot explain them."""
