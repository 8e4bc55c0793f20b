"""Picks the losses of each stage, from the config and from the targets that are there."""

from dataclasses import replace

from ..config.experiment import Experiment
from ..config.schema import CustomLoss, Losses
from ..config.yaml_text import Keys
from ..errors import InputError
from ..names import LOSS_TARGETS
from ..objectives.objective import Goal
from ..objectives.targets import Targets
from . import user_code
from .dataset import Footage


def build_goals(experiment: Experiment, footage: Footage) -> list[Goal]:
    """One for each stage."""
    config, targets = experiment.config, footage.targets()
    longer = max(side for camera in footage.cameras for side in (camera.width, camera.height))
    goals = []
    for index, stage in enumerate(config.planned_stages):
        keys: Keys = ("losses",) if stage.losses is None else ("stages", index, "losses")
        goal = _goal(
            experiment, keys, config.losses if stage.losses is None else stage.losses, targets
        )
        resolution = stage.resolution or 1
        share = min(1, resolution / longer) if resolution > 1 else resolution
        goals.append(
            replace(
                goal,
                parameters=stage.parameters or list(config.parameters),
                batch=stage.batch or config.batch,
                resolution=share,
            )
        )
    return goals


def _goal(experiment: Experiment, keys: Keys, losses: Losses | None, targets: Targets) -> Goal:
    there = [*targets.images, *(["keypoints"] if targets.keypoints else [])]
    if losses is None:
        # Highlights are far brighter than the rest, and would rule a squared error.
        color = "color_robust" if experiment.config.render.shading == "lit" else "color"
        if any(own.remesh for own in experiment.config.parameters.values()):
            color = "color_l1"  # It keeps pulling at small errors, which is where detail is.
        return Goal(targets, {color if kind == "color" else kind: 1.0 for kind in there})
    weights, functions = {}, {}
    for name, loss in losses.items():
        if (weight := loss.weight if isinstance(loss, CustomLoss) else loss) > 0:
            weights[name] = weight
            with experiment.at(*keys, name):
                if isinstance(loss, CustomLoss):
                    functions[name] = user_code.function(loss.function)
                elif LOSS_TARGETS[name] not in ("", *there):
                    raise InputError(f"no view has a {LOSS_TARGETS[name]} target")
    if not weights:
        raise experiment.document.error(keys, "at least one weight must be above 0")
    return Goal(targets, weights, functions=functions)
