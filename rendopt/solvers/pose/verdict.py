"""Judges whether the pose that a search found agrees with the photos."""

from typing import NamedTuple

from ..protocol import Finding
from .search import Search


class Check(NamedTuple):
    """Thresholds on the share of one term's points that are inliers."""

    fails_below: float
    """Below this, the pose is far from its target."""
    doubtful_below: float
    """Below this, a wider search is worth its time."""
    message: str
    """A clause that states the share, with the object as its subject."""


CHECKS = {
    "mask": Check(0.92, 0.985, "it covers only {:.0%} of its mask"),
    "outline": Check(0.4, 0.5, "only {:.0%} of its outline lies on the mask's"),
    "depth": Check(0.35, 0.5, "only {:.0%} of its surface lies at the measured depth"),
    "edges": Check(0.45, 0.53, "only {:.0%} of its outline lies on edges in the pictures"),
}
"""A right pose covers its whole mask even when it is occluded, so that check is strict. The others
have to pass an object of which about half is hidden."""
FAIL_TOGETHER_BELOW = {"mask": 0.96, "outline": 0.6}
"""A rough mask explains a fall below the first, and occlusion a fall below the second. A pose that
falls below both fails."""
CLEARER_EDGES_WEIGHT = 3
"""Of the edges in colour and in depth, the kind with more inliers counts this many times as much,
because an object may stand out in only one of them."""


def judge(search: Search) -> Finding:
    """Check a search's best pose against its photos, at the finest level."""
    evaluation = search.evaluate(search.best, search.options.levels[-1])
    shares = {term: float(share) for term, share in evaluation.inliers.items()}
    if not search.masked:  # A mask of several objects is not for this one alone to cover.
        shares.pop("mask", None)
    edges = [shares.pop(term) for term in ("edges", "depth_edges") if term in shares]
    if edges and "outline" not in shares:  # A mask gives the outline more surely than edges do.
        weighted = CLEARER_EDGES_WEIGHT * max(edges) + min(edges)
        shares["edges"] = weighted / (CLEARER_EDGES_WEIGHT + 1)
    failed = [term for term, check in CHECKS.items() if shares.get(term, 1) < check.fails_below]
    if not failed and all(shares.get(term, 1) < low for term, low in FAIL_TOGETHER_BELOW.items()):
        failed = list(FAIL_TOGETHER_BELOW)
    alternatives = search.model.poses(search.alternatives)
    alternatives[:, :3, :3] *= search.model.scale * search.alternatives.size[:, None, None]
    return Finding(
        # A term with no usable points has the huge placeholder of `robust_scale` as its error.
        residuals={term: float(error) for term, error in evaluation.errors.items() if error < 1e5},
        score=sum(shares.values()) / len(shares),
        failure=" and ".join(CHECKS[term].message.format(shares[term]) for term in failed),
        doubtful=any(shares.get(term, 1) < check.doubtful_below for term, check in CHECKS.items()),
        alternatives=list(alternatives),
    )
