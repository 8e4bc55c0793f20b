"""Decides, from the pictures, whether a fit ended where it should, and says what to try if not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ..objectives import evidence
from ..objectives.evidence import Check, Standard
from ..objectives.explanation import Explanation, PhotoOptions
from ..objectives.loss_names import LOSS_TARGETS
from ..objectives.losses import keypoint_errors
from ..objectives.objective import Objective
from ..objectives.observation import Observation
from ..objectives.photo_views import PhotoViews, owners_in_view
from ..objectives.scores import object_coverages
from ..optim.records import CUT_SHORT, Outcome
from ..solvers.protocol import Solution
from .dataset import Dataset
from .job import Job
from .standards import standard_of

FEW_STEPS = 50
"""A parameter needs this many steps, at the default learning rate, to cross its own scale."""
PICTURES = frozenset({"color", "mask", "depth", "normal"})
"""The kinds of target that are images."""


class Verdict(NamedTuple):
    """What the pictures of one frame say of one object."""

    score: float
    """The mean agreement over all checks and views, from 0 to 1."""
    failure: str
    """A clause that says what they do not bear out, or nothing."""


@torch.no_grad()
def judged(
    job: Job, dataset: Dataset, objectives: Sequence[Objective], solution: Solution
) -> tuple[Outcome, dict[str, Verdict]]:
    """The outcome of a frame's last stage, made `stuck` unless the pictures bear it out.

    With it comes the verdict on each fitted object.
    """
    outcome = solution.outcome
    if outcome.status in CUT_SHORT:
        return outcome, {}
    verdicts = _verdicts(job, dataset, objectives)
    for name, finding in solution.findings.items():  # The pose solver's own checks count too.
        score, failure = verdicts.get(name, (finding.score, ""))
        verdicts[name] = Verdict(score, finding.failure or failure)
    failures = [
        f"'{name}' ended far from its target: {verdict.failure}"
        for name, verdict in verdicts.items()
        if verdict.failure
    ]
    if failures:
        more = [f"so did {len(failures) - 3} more objects"] if len(failures) > 3 else []
        message = "; ".join([*failures[:3], *more, _advice(job, dataset, outcome)])
        outcome = replace(outcome, status="stuck", message=message)
    return outcome, verdicts


def _advice(job: Job, dataset: Dataset, outcome: Outcome) -> str:
    if outcome.status == "finished" and outcome.steps < FEW_STEPS:
        return "it probably needs more `steps`"
    if not any(job.scene.table.spec(name).moves_geometry for name in job.parameters):
        return "check the cameras, the lights and any `bounds` with `rendopt render`"
    if job.alignment.searched:
        return "check that the mesh, its units and the camera belong to these pictures"
    unmasked = any(view.files and not (view.mask or view.masks) for view in dataset.views)
    remedy = "a nearer start, or a `mask`," if unmasked else "a nearer start"
    return f"try {remedy} or a `pose` with `init: search`; `rendopt render` shows where it starts"


def _verdicts(job: Job, dataset: Dataset, objectives: Sequence[Objective]) -> dict[str, Verdict]:
    """Judge the fitted objects by each kind of target that some stage has a loss on.

    A loss of the user's own may aim at anything, so it gives nothing to judge by.
    """
    kinds = {LOSS_TARGETS.get(name) for objective in objectives for name in objective.weights}
    if not objectives or any(objective.photos for objective in objectives):
        kinds |= PICTURES
    objects = owners_in_view(job.scene, job.parameters)
    found: dict[str, list[tuple[int, Check]]] = {name: [] for name in objects}
    unseen = set(objects) if kinds & PICTURES else set()
    standards = {kind: standard_of(job, objectives, kind) for kind in (False, True)}
    for index, view in enumerate(dataset.views if kinds & PICTURES else ()):
        standard = standards[view.is_synthetic]
        for name, area, checks in _view_checks(job, dataset, index, kinds, objects, standard):
            found[name] += [(view.number, check) for check in checks]
            unseen -= {name} if area > 0 else set()
    if "keypoints" in kinds:
        for name, keypoints, errors in keypoint_errors(job.scene, objectives[0].targets):
            if name in found and (check := evidence.keypoint_check(keypoints.pixels, errors)):
                found[name].append((dataset.views[keypoints.view].number, check))
    # A shadow can place what is out of view, and in a sequence an object may well leave.
    must_show = job.scene.settings.shading != "pathtraced" and len(job.frames) == 1
    must_show = must_show and all(job.scene.table[name][0] in objects for name in job.parameters)
    unseen = unseen if must_show else set()
    # What is wrong of all objects together is put down to those that are wrong on their own.
    culprits = unseen | {
        name
        for name, checks_by_view in found.items()
        if any(check.agreement < check.least and not check.shared for _, check in checks_by_view)
    }
    verdicts = {}
    for name, checks_by_view in found.items():
        if culprits and name not in culprits:
            checks_by_view = [item for item in checks_by_view if not item[1].shared]
        if name in unseen:
            verdicts[name] = Verdict(0.0, "no view shows it: it is hidden, or out of frame")
        elif checks_by_view:
            verdicts[name] = _summed_up(checks_by_view, names_view=len(dataset.views) > 1)
    return verdicts


def _summed_up(checks_by_view: list[tuple[int, Check]], names_view: bool) -> Verdict:
    """The verdict of one object's checks, each with the number of its view. The worst decides."""
    score = fmean(check.agreement for _, check in checks_by_view)
    number, worst = min(checks_by_view, key=lambda item: item[1].agreement - item[1].least)
    if worst.agreement >= worst.least:
        return Verdict(score, "")
    failure = worst.failure.format(worst.agreement)
    return Verdict(score, f"in view {number}, {failure}" if names_view else failure)


def _view_checks(
    job: Job,
    dataset: Dataset,
    index: int,
    kinds: set[str | None],
    objects: list[str],
    standard: Standard,
) -> Iterator[tuple[str, float, list[Check]]]:
    """Each object's name, its visible area in one view, and the checks on it there."""
    picture, synthetic = dataset.picture(index), dataset.views[index].is_synthetic
    shows_color = "color" in kinds and (synthetic or job.scene.settings.shading != "normals")
    picture = replace(picture, color=picture.color if shows_color else None)
    if (photo := Observation.of(picture, unoccluded=synthetic)) is None:
        return
    if photo.mask is not None and not photo.mask.any() and not synthetic:
        return  # The objects are wholly hidden here, which says nothing of where they are.
    views = PhotoViews(job.scene, {index: photo}, objects, evidence.DIAMETER)
    render, options = next(views.renders([index])), PhotoOptions(free_light=False)
    explanation = Explanation(views.photos[index], render, views.geometries[index], options)
    coverages: Mapping[str, Tensor] = {objects[0]: render.alpha}
    if len(job.scene.objects) > 1:
        coverages = dict(object_coverages(job.scene, views.viewport([index]), objects))
    for name in objects:
        mask = picture.masks.get(name)
        if mask is not None:
            mask = views.reduced(index, replace(photo, mask=mask)).window(*explanation.window).mask
        coverage = coverages[name][explanation.window]
        yield (
            name,
            float(coverage.sum()),
            list(evidence.checks(explanation, coverage, mask, standard)),
        )
