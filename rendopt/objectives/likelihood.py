"""The default objective on photos: the likelihood of their pixels, under `explanation`'s model."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..optim.loop import Level
from ..optim.preconditioners import WIDENINGS
from ..scene.scene import Scene
from .explanation import Explanation, PhotoOptions
from .losses import keypoint_errors
from .objective import COARSE_LEVELS, Objective, ViewSampler
from .photo_views import PhotoViews, owners_in_view

DIAMETERS = (24, 56, 160)
"""About how many pixels the objects span at each pyramid level. At the first, a start that is off
by an eighth of their size is within the outlines' radius. At the last, a tenth of a pixel is under
a thousandth of their size. Values at every vertex or texel get the photo's own resolution."""
COARSE_OPTIONS = (
    PhotoOptions(max_outline_noise=0.5, min_tone_noise=0.04),
    PhotoOptions(max_outline_noise=1.0, min_tone_noise=0.015),
)
"""For the coarse levels. There, a large offset of the outline is the start's error and not noise,
while colours that happen to agree closely are likely to be the wrong ones."""
MIN_OVERLAP = 0.5
"""Below this overlap with the foreground, outlines say nothing of the way there. The silhouette's
centroid and area are then drawn to the foreground's instead."""
MIN_KEYPOINT_NOISE = 0.3
"""The least noise of a keypoint, in the photo's pixels. Rounding to whole ones does this much."""
VIEWS_AT_ONCE = 8
"""How many views are rendered together where no gradient is needed, which bounds the memory."""


class PhotoLoss:
    """The photos' negative log-likelihood by cue, over the square of the objects' size in pixels.

    It is relative to photos that do not show the objects, so it is 0 for a scene that leaves the
    frame, and below that for one that explains anything. Its gradient is that of the weighted least
    squares which the current render's `Explanation` gives, as in expectation-maximisation.
    """

    def __init__(
        self, scene: Scene, objective: Objective, diameter: float | None, options: PhotoOptions
    ) -> None:
        self._scene, self._objective = scene, objective
        objects = owners_in_view(scene, objective.parameters)
        self._views = PhotoViews(scene, objective.photos, objects, diameter)
        specs = [scene.table.spec(name) for name in objective.parameters]
        self._moves = any(spec.moves_geometry for spec in specs)
        free_light = not any(spec.changes_color for spec in specs)
        deformable = any(spec.deform for spec in specs)
        guided = bool(objective.targets.keypoints)
        self._options = replace(
            options, free_light=free_light, deformable=deformable, guided=guided
        )

    def of_views(self, views: list[int] | None) -> dict[str, Tensor]:
        photos, geometries = self._views.photos, self._views.geometries
        views = [view for view in views or photos if view in photos]
        zero = torch.zeros((), device=self._scene.device)
        values = dict.fromkeys(self._objective.weights, zero)
        surrogates = dict(values)
        size = len(photos) if torch.is_grad_enabled() else VIEWS_AT_ONCE
        for batch in (views[first : first + size] for first in range(0, len(views), size)):
            for view, render in zip(batch, self._views.renders(batch), strict=True):
                explanation = Explanation(photos[view], render, geometries[view], self._options)
                for name, surrogate in self._surrogates(explanation).items():
                    surrogates[name] = surrogates[name] + surrogate
                # Beside keypoints, which are independent, a region's pixels count as one.
                pixels = explanation.block**2 if self._options.guided else 1
                for name, term in explanation.terms.items():
                    values[name] = values[name] + term.cost / pixels
        if "keypoints" in values:
            # The likelihood of Gaussian errors, at the variance that suits them best.
            each = keypoint_errors(self._scene, self._objective.targets)
            errors = torch.cat([errors for *_, errors in each]).float()
            variance = errors.square().mean() + MIN_KEYPOINT_NOISE**2
            share = max(len(views), 1) / len(photos)
            surrogates["keypoints"] = share * len(errors) * variance.log()
            values["keypoints"] = surrogates["keypoints"].detach()
        area = sum(geometries[view].diameter ** 2 for view in views or photos)
        return {k: (values[k] + (surrogates[k] - surrogates[k].detach())) / area for k in values}

    def of_next_batch(self, sampler: ViewSampler) -> dict[str, Tensor]:
        return self.of_views(sampler.next())

    def _surrogates(self, explanation: Explanation) -> dict[str, Tensor]:
        """By cue, the functions of one view whose gradients the fit follows."""
        if self._moves and (attraction := _attraction(explanation)) is not None:
            return {"outline": attraction}
        terms = explanation.terms.items()
        return {name: (term.weight * term.residual.square()).sum() / 2 for name, term in terms}


def _attraction(explanation: Explanation) -> Tensor | None:
    """For a silhouette that misses the foreground, how far apart their centroids and sizes are.

    The centroids' distance is measured in the silhouette's own size, or receding would shorten it.
    """
    foreground, alpha = explanation.photo.foreground, explanation.render.alpha
    if foreground is None:
        return None
    areas = torch.stack([alpha.sum(), foreground.sum()])
    if (alpha * foreground).sum() >= MIN_OVERLAP * areas.min():
        return None
    distance = areas.log().diff().square().sum() / 4
    for axis in (0, 1):
        profiles = torch.stack([alpha.sum(axis), foreground.sum(axis)])
        centroids = profiles @ torch.arange(profiles.shape[1]).to(alpha) / areas
        distance = distance + centroids.diff().square().sum() / areas[0]
    return distance * areas[1]


def photo_pyramid(
    scene: Scene, objective: Objective, sampler: ViewSampler, coarse_to_fine: bool
) -> list[Level]:
    """The levels of a stage on photos. The last only judges the start and the result.

    The others keep their latest iterate, since their gradient places an outline more finely than
    their value, which counts whole pixels.
    """

    def level(loss: PhotoLoss, until: float, widening: float) -> Level:
        function = partial(loss.of_next_batch, sampler)
        return Level(function, until, sampler.is_random, widening, keeps_best=False)

    specs = [scene.table.spec(name) for name in objective.parameters]
    diameter: float | None = None if any(spec.domain for spec in specs) else DIAMETERS[-1]
    if objective.resolution < 1:
        diameter = objective.resolution * max(scene.width, scene.height)
    full = PhotoLoss(scene, objective, diameter, PhotoOptions())
    # Only colours at every vertex or texel have nothing to gain from small images.
    shrinks = any(spec.moves_geometry or not spec.domain for spec in specs)
    levels = []
    for index, (until, _) in enumerate(COARSE_LEVELS if coarse_to_fine else ()):
        coarse = DIAMETERS[index], COARSE_OPTIONS[index]
        loss = PhotoLoss(scene, objective, *coarse) if shrinks else full
        levels.append(level(loss, until, WIDENINGS[index]))
    judge = Level(torch.no_grad()(partial(full.of_views, None)), math.inf)
    return [*levels, level(full, 1.0, WIDENINGS[-1]), judge]
