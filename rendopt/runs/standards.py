"""Decides how closely a fit could have matched its pictures, given what it was free to change."""

from collections.abc import Sequence

from ..objectives.evidence import Standard
from ..objectives.objective import Objective
from ..objectives.priors import PRIORS
from ..scene.parameters import CODE, TEXTURE, VERTEX_COLORS
from .job import Job

MIN_IOU = 0.5
"""A fit that cannot match by design must still overlap its masks this much, as a detection must."""
MIN_REMESHED_IOU = 0.75
"""One that is free to take any shape must overlap more. Its genus or its vertex budget may still
keep it from the whole outline."""
_CONFIG_KEYS = {"pose": ("rotation", "translation"), "color": ("color", "texture")}
"""The keys of an object's config that a kind of parameter can undo, where not just its own."""


def standard_of(job: Job, objectives: Sequence[Objective], synthetic: bool) -> Standard:
    """What can be asked of a fit in a photo, or in a `synthetic` view.

    A prior, a bound that it has reached, remeshing or a model may keep it off by design.
    """
    table = job.scene.table
    specs = [table.spec(name) for name in job.parameters]
    has_priors = any(objective.weights.keys() & PRIORS.keys() for objective in objectives)
    remeshed = bool(job.experiment.remeshed)
    restricted = has_priors or remeshed or CODE in specs or _is_at_a_bound(job)
    may_match = not restricted and (not synthetic or _can_reach_target(job))
    return Standard(
        moves=any(spec.moves_geometry and spec is not CODE for spec in specs),
        may_match=may_match,
        min_iou=MIN_REMESHED_IOU if remeshed else MIN_IOU,
        exact=may_match and synthetic,
        color=may_match and any(spec.changes_color for spec in specs),
        light=may_match and any(table[name][0] in job.scene.lights for name in job.parameters),
    )


def _is_at_a_bound(job: Job) -> bool:
    """Whether some value has reached a bound that the config gives."""
    for name, options in job.experiment.config.parameters.items():
        parameter = job.parameters[name]
        limits = parameter.limits(name) if options.bounds is not None else None
        if limits and any((parameter.leaf == limit).any() for limit in limits):
            return True
    return False


def _can_reach_target(job: Job) -> bool:
    """Whether the target scene differs from the fitted one only in what the parameters can undo."""
    config, table = job.experiment.config, job.scene.table
    targets = (config.target or config).objects
    if config.values or targets.keys() != config.objects.keys():
        return False
    for name, entry in config.objects.items():
        kinds = [table.spec(key).kind for key in job.parameters if table[key][0] == name]
        undone = {key for kind in kinds for key in _CONFIG_KEYS.get(kind, (kind,))}
        differs = entry.model_dump(exclude=undone) != targets[name].model_dump(exclude=undone)
        if differs or _is_too_plain(job, name, kinds):
            return False
    return True


def _is_too_plain(job: Job, name: str, kinds: list[str]) -> bool:
    """Whether the colours that are fitted to an object have less detail than its target's."""
    mesh = job.target_scene.objects[name].mesh
    if TEXTURE.kind in kinds:
        texels = job.scene[TEXTURE.of(name)].numel()
        return any(texture.numel() > texels for texture in mesh.textures)
    if VERTEX_COLORS.kind in kinds:
        return bool(mesh.textures) or len(mesh.materials) > 1
    patterned = bool(mesh.textures) or mesh.colors is not None or len(mesh.materials) > 1
    return "color" in kinds and patterned
