"""Evaluates hypotheses: the terms that each photo allows, combined over an object's photos."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from . import colors, depth, edges, keypoints, silhouette
from .normal_equations import in_world_axes, system_of
from .options import PoseOptions
from .residuals import Comparison

TERMS = ("outline", "mask", "depth", "depth_edges", "color", "edges")
"""The names of the terms on images, as the loss curves show them."""


class Evaluation(NamedTuple):
    """How B hypotheses fit one or more photos. `Comparison` describes the three tables."""

    costs: dict[str, Tensor]
    errors: dict[str, Tensor]
    inliers: dict[str, Tensor]
    system: Tensor
    """The (B, 7, 7) or (B, 8, 8) normal equations of all terms, in world axes and in float64."""

    def total_cost(self) -> Tensor:
        """Return the (B,) sums of the costs, with infinity for NaN so that it ranks last."""
        return torch.stack(list(self.costs.values())).sum(0).nan_to_num(torch.inf)


def evaluate(
    view: Comparison, options: PoseOptions, grows: bool = False, knows_albedo: bool = True
) -> Evaluation:
    """Add to a comparison every term for which its photo has the data, and sum their systems.

    `grows` says that the scale is fitted. Unless it `knows_albedo`, colour counts for less.
    """
    photo = view.photo
    on_object, needs_edge = view.surface.visible, view.outline.visible
    if photo.mask is not None:
        distance = photo.signed_distance(view.surface.pixels)[0]
        silhouette.add_silhouette_terms(view, distance, options.coverage_weight)
        # Within half a sample or pixel of the mask's outline, a look-up mixes in the background.
        on_object = on_object & (distance < -0.5 * max(view.spacing, 1))
        # A mask of several objects gives the whole outline, except where they overlap.
        needs_edge = needs_edge & view.outline.overlaps
    if photo.depth_map is not None:
        depth.add_depth_term(view, on_object)
    appearance = None
    if photo.color is not None:
        appearance = colors.add_color_term(view, on_object, options.color_weight, knows_albedo)
    if not photo.has_instance_mask:
        edges.add_edge_terms(view, appearance, needs_edge)
    if photo.keypoints is not None:
        keypoints.add_keypoint_term(view)
    centre = view.render.centre
    systems = (system_of(residuals, centre, grows) for residuals in view.residuals.values())
    system = in_world_axes(reduce(torch.add, systems), photo.camera.R)
    return Evaluation(view.costs, view.errors, view.inliers, system)


def combined(evaluations: list[Evaluation]) -> Evaluation:
    """Combine the evaluations of several photos: tables are averaged, and systems are summed."""
    costs, errors, inliers, systems = zip(*evaluations, strict=True)
    system = torch.stack(systems).sum(0)
    return Evaluation(_mean_by_term(costs), _mean_by_term(errors), _mean_by_term(inliers), system)


def _mean_by_term(tables: tuple[dict[str, Tensor], ...]) -> dict[str, Tensor]:
    """Average each term over the photos that have it."""
    terms = dict.fromkeys(term for table in tables for term in table)
    return {term: torch.stack([t[term] for t in tables if term in t]).mean(0) for term in terms}
