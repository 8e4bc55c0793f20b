"""The tuned constants of gradient descent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DescentOptions:
    """The constants of Adam and its schedule. Progress runs from 0 to 1 over a stage."""

    betas: tuple[float, float] = (0.6, 0.9)
    """Adam's decay rates. Its memory is short, since the gradient of a render is nearly exact, and
    shrinks fast as the fit closes in."""
    noisy_betas: tuple[float, float] = (0.9, 0.99)
    """The decay rates for a random objective, whose noise has to average out."""
    warmup: float = 0.05
    """The progress at which steps reach their full size. Adam's first steps have the full length
    whatever the gradient, and would throw away a good start."""
    hold: float = 0.2
    """The progress at which steps start to decay. Until then, a far start travels at full speed."""
    fastest_decay: float = 0.89
    """The least ratio of one step to the last, so that a short fit does not freeze on the way."""
    growth: float = 1.15
    """The factor by which a step grows while the leaf keeps its direction, as in Rprop."""
    backoff: int = 4
    """How many such growths a change of direction undoes, so that an overshoot dies down fast."""
    same_direction: float = 0.9
    """The cosine between gradient and momentum above which a leaf keeps its direction."""
    patience: int = 6
    """The steps without a gain after which the loss has stalled. That outlasts the momentum, so one
    overshoot does not count."""
    min_gain: float = 0.003
    """The share by which the loss must fall to count as a gain, and not as noise from sampling."""
    skip: float = 0.06
    """The progress that a stall skips, which shrinks a decaying step by about 40%."""
    min_group: int = 4
    """How many short leaves it takes for stacking them to cost less than stepping each alone."""
    max_group_length: int = 64
    """The longest leaf that is stacked. On longer ones, arithmetic outweighs the calls to torch."""


DEFAULTS = DescentOptions()
