"""Brings an interrupted run of format 1 to the current format, so that it can be resumed.

The other files of a run folder are the same in both, so a finished run needs no migration.
"""

import math
from typing import Any

from ..objectives.loss_names import LOSS_TARGETS
from ..optim.adam import Adam, Moments
from .checkpoints import Checkpoint
from .job import Job

_RENAMED = {
    "bend": "normal_offset",
    "rise": "vertex_translation/normal",
    "slide": "vertex_translation/tangential",
}
"""Format 1's names for the state of polishing."""


def settings_of_format_1(job: Job, saved: dict[str, Any]) -> dict[str, Any]:
    """The keys that a config of format 1 needs in order to mean what it did."""
    settings = {"losses": _losses(job), "stages": _stages(job, saved)}
    return {key: value for key, value in settings.items() if value}


def _losses(job: Job) -> dict[str, float] | None:
    """Format 1's default losses, if some stage used them and now has others."""
    config = job.experiment.config
    changed = [each for each in job.objectives if each.photos or "color_relative" in each.weights]
    if not changed:
        return None
    targets = changed[0].targets
    color = "color_robust" if config.render.shading == "lit" else "color"
    color = "color_l1" if job.experiment.remeshed else color
    kinds = [*targets.images, *(["keypoints"] if targets.keypoints else [])]
    return {color if kind == "color" else kind: 1.0 for kind in kinds}


def _stages(job: Job, saved: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The config's `stages` with polishing written out, or None if the run had no such stage.

    Format 1 has no key for it. A fit of meshes of at least 2^14 vertices to normals, and to nothing
    else but masks, polished them for three quarters of its last stage's steps beyond 200.
    """
    config = job.experiment.config
    stages = config.planned_stages
    if not job.objectives or stages[-1].polish or not job.rasterizes:
        return None
    fitted = [config.parameters[name] for name in job.objectives[-1].parameters]
    budgets = [options.max_vertices or 2**16 for options in fitted if options.remesh]
    kinds = {LOSS_TARGETS.get(name, "") for name in job.objectives[-1].weights} - {"mask"}
    normals = {"normal", "color"} if config.render.shading == "normals" else {"normal"}
    steps = config.stage_steps(saved["place"]["aligning_steps"])
    polishing = (steps[-1] - 200) * 3 // 4
    if min(budgets, default=0) < 2**14 or not set() < kinds <= normals or polishing <= 0:
        return None
    steps[-1] -= polishing
    written = [stage.model_dump() | {"steps": n} for stage, n in zip(stages, steps, strict=True)]
    polish = {"polish": True, "steps": polishing, "losses": {f"{min(kinds)}_l1": 1}}
    return [*written, written[-1] | polish]


def checkpoint_of_format_1(job: Job, saved: dict[str, Any]) -> Checkpoint:
    """A checkpoint of format 1, for a job whose config has `settings_of_format_1`."""
    place = saved["place"]
    stage = place["phase"]
    # Only the steps of the first stage matter, and only if that was an alignment. Format 1 had no
    # second one for the cameras, which a run that is past the first therefore skips.
    steps = (place["aligning_steps"],) * stage
    if stage and len(job.alignment.stages) > 1:
        steps = (steps[0], 0, *steps[1:])
    return Checkpoint(
        frame=place["frame"],
        stage_steps=steps,
        steps=place["steps"],
        levels=place["stages"],
        seconds=place["seconds"],
        frame_start_seconds=place["frame_seconds"],
        first_loss=place["first_loss"],
        next_step=saved["reported"],
        frames=tuple(place["records"]),
        stage_start=_snapshot(place["scene"]),
        frame_start=_snapshot(place["found"]),
        solver=saved["descent"] and _solver(job, len(steps), saved["descent"]),
        random=tuple(saved["random"]),
        threads=saved["threads"],
    )


def _snapshot(old: dict[str, Any]) -> dict[str, Any]:
    leaves = {name: leaf for name, (leaf, _) in old["leaves"].items()}
    origins = {f"{name}/origin": v for name, (_, v) in old["leaves"].items() if v is not None}
    return _iterate((old["shapes"], leaves | origins))


def _iterate(old: Any) -> dict[str, Any]:
    """The old one is a dict of leaves or, with remeshing, a pair of meshes and such a dict."""
    meshes, leaves = ({}, old) if isinstance(old, dict) else old
    new = {_renamed(name): leaf for name, leaf in leaves.items()}
    for name, (vertices, faces, colors) in meshes.items():
        new |= {f"{name}/vertices": vertices, f"{name}/faces": faces, f"{name}/colors": colors}
    return new


def _renamed(name: str) -> str:
    owner, _, kind = name.partition(".")
    return f"{owner}.{_RENAMED.get(kind, kind)}"


def _solver(job: Job, stage: int, old: dict[str, Any]) -> dict[str, Any]:
    state = dict(zip(("level", "steps", "first_loss", "seconds"), old["place"], strict=True))
    keys = {"left": "steps_left", "_mark": "loss_to_beat", "_waited": "stalled_steps"}
    state["schedule"] = {keys.get(key, key): value for key, value in old["schedule"].items()}
    state["iterate"] = iterate = _iterate(old["values"])
    state["best"] = {level: (loss, _iterate(best)) for level, (loss, best) in old["best"].items()}
    state["pending_batches"] = old["memories"][0]
    moments, remeshers = (
        (old["stepper"], {}) if isinstance(old["stepper"], dict) else old["stepper"]
    )
    # The moments of a group of short leaves were stacked, and Adam knows how to take them apart.
    objective = job.objectives[min(stage - len(job.alignment.stages), len(job.objectives) - 1)]
    if "depth" in objective.weights or any(view.files for view in job.frames[0].views):
        # These losses now treat depth and backdrops differently, so the old values do not compare.
        state["best"] = {level: (math.inf, best) for level, (_, best) in state["best"].items()}
        state["schedule"]["loss_to_beat"] = math.inf
    adam = Adam({name: job.parameters[name] for name in objective.parameters}, noisy=False)
    adam.moments = {_renamed(name): Moments(*saved) for name, saved in moments.items()}
    state["optimizer"] = adam.state()
    for name, (lengths, saved) in remeshers.items():
        watch = {"target_edge_lengths": lengths, "largest_diagonal": 0.0, "last_sound": iterate}
        state["optimizer"][f"{name}.vertex_translation"] = Moments(*saved).state() | watch
    return state
