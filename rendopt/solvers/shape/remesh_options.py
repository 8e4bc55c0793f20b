"""The tuned constants of continuous remeshing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RemeshOptions:
    """How the remesher steps vertices, adapts their target edge lengths and edits the mesh.

    Distances are in target edge lengths unless a field says otherwise. A vertex's speed is the
    length of its Adam step over the longest possible one, so about 0 to 1. An interval is a pair
    of values of the fit's progress, which runs from 0 to 1.
    """

    # The step of a vertex.
    betas: tuple[float, float] = (0.6, 0.8)
    """Adam's decay rates. They are low because the mesh under the moments keeps changing."""
    step: float = 0.3
    """The longest step. It is well below one edge, so that a step seldom folds a face."""
    typical_quantile: float = 0.7
    """The quantile of the non-zero gradient norms that serves as their robust scale."""
    gradient_clip: float = 5.0
    """Gradients are clipped to this many robust scales, since edge gradients have outliers."""
    velocity_smoothing: float = 0.7
    """The share of a vertex's velocity that its one-ring's mean replaces, at a speed of 1. So a
    surface that is travelling moves as a whole, and one that has arrived is free to find detail."""
    tension: float = 1.0
    """The weight of the umbrella Laplacian that is added to the gradient, in robust scales. It
    keeps the surface taut where no image constrains it."""
    relaxation: float = 0.2
    """The share of its tangential offset from its one-ring's centroid that a vertex gives up in a
    step. This evens out the triangles and leaves the shape alone."""
    stiffness: float = 0.11
    """The weight of the step along the normal by the Laplacian's fourth power. It takes out
    ripples, which no image would do because smooth shading normals hide them."""

    # The target edge length of a vertex.
    neutral_speed: float = 0.4
    """Above this speed the target length grows, and below it the mesh is refined."""
    growth_rate: float = 0.25
    """The target length's relative change in a step, for each unit of speed beyond the neutral."""
    length_smoothing: float = 0.2
    """The share of a target length that its one-ring's mean replaces, for an even grading."""
    clamp_rate: float = 0.5
    """The share of the way back into its bounds that a target length goes in a step. A hard
    clamp would have the mesh follow every jitter of the bounds."""
    finest_pixels: float = 2.0
    """The lower bound of the target length, in pixels. Images hardly constrain smaller faces."""
    coarsest: float = 0.12
    """The upper bound, as a share of `RemeshLimits.extent`, so that a mesh can follow limbs."""
    curvature_range: tuple[float, float] = (0.2, 4.0)
    """Curvature over its mean is clamped to this, so that neither flats nor creases take over."""
    curvature_exponent: float = -0.3
    """The lower bound follows that ratio to this power: edges are shorter where it bends."""

    # The schedule.
    refining: tuple[float, float] = (0.25, 0.6)
    """The interval in which the upper bound falls to the lower one, so that even a mesh that never
    comes to rest ends fine. The vertex budget is enforced from its start."""
    stiffening: tuple[float, float] = (0.4, 0.55)
    """The interval in which stiffness sets in. Any earlier, it would keep limbs from growing."""
    settling: tuple[float, float] = (0.6, 1.0)
    """The interval in which steps decay, so that the surface stops jittering."""
    settled_step: float = 0.1
    """The share of their full length to which steps have decayed at the end."""
    tension_decay: float = 1.1
    """Tension decays as the steps do, to this power, since it biases the final shape inwards."""
    last_remesh: float = 0.9
    """From this progress on the connectivity is fixed, since each edit disturbs the surface."""
    remesh_every: int = 2
    """Steps between passes of edits, which are sequential and so cost more than a step."""
    reorder_every: int = 16
    """Steps between sorts of the mesh for memory locality, which edits erode only slowly."""

    # The edits.
    collapse_below: float = 0.55
    """Shorter edges are collapsed."""
    split_above: float = 1.45
    """Longer edges are split. Their halves are well above `collapse_below`, so edits settle."""
    force_collapse_below: float = 0.55 / 3
    """Edges this short are collapsed even if that turns a face over, or slivers would stay."""
    least_collapse_cosine: float = 0.2
    """Any other collapse may turn a face's normal only as far as this cosine, against folds."""
    least_flip_cosine: float = 0.8
    """A flip may make a dihedral angle sharper only while its cosine stays above this."""
    budget_coarsening: float = 1.07
    """A mesh over its vertex budget has its target lengths multiplied by this before each further
    pass of collapses. A small factor ends just within the budget and not far below it."""
    budget_passes: int = 80
    """The most of those passes. Target lengths have then grown over 200-fold, so it is the mesh's
    topology that needs the vertices."""


DEFAULT_OPTIONS = RemeshOptions()
