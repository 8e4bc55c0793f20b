"""Picks the losses of each stage, from the config and from the targets that are there."""

from ..config.experiment import Experiment
from ..config.schema import Config, CustomLoss, Losses, StageConfig
from ..config.yaml_text import Keys
from ..errors import InputError
from ..objectives.loss_names import LOSS_TARGETS
from ..objectives.objective import Objective
from ..objectives.observation import Observation
from ..scene.material import GLOSS_SLOTS
from ..scene.parameters import spec_at_start
from . import user_code
from .dataset import Dataset


def build_objectives(experiment: Experiment, dataset: Dataset) -> list[Objective]:
    """An objective for each of the config's stages, on one frame's targets."""
    config, targets = experiment.config, dataset.targets()
    available = [*targets.images, *(["keypoints"] if targets.keypoints else [])]
    longer_side = max(max(camera.width, camera.height) for camera in dataset.cameras)
    photos: dict[int, Observation] = {}
    objectives = []
    for index, stage in enumerate(config.planned_stages):
        keys: Keys = ("losses",) if stage.losses is None else ("stages", index, "losses")
        losses = config.losses if stage.losses is None else stage.losses
        parameters, batch = config.stage_parameters(stage), stage.batch or config.batch
        if losses is None and _fits_photos(config, stage, dataset, available):
            photos = photos or {k: o for k, o in enumerate(map(Observation.of, dataset)) if o}
            terms = dict.fromkeys(["outline", *(kind for kind in available if kind != "mask")], 1.0)
            objectives.append(Objective(targets, terms, parameters, batch=batch, photos=photos))
            continue
        losses = _default_losses(config, stage, available) if losses is None else losses
        weights, functions = {}, {}
        for name, loss in losses.items():
            if (weight := loss.weight if isinstance(loss, CustomLoss) else loss) > 0:
                weights[name] = weight
                with experiment.at(*keys, name):
                    if isinstance(loss, CustomLoss):
                        functions[name] = user_code.function(loss.function)
                    elif LOSS_TARGETS[name] not in ("", *available):
                        raise InputError(f"no view has a {LOSS_TARGETS[name]} target")
        if stage.polish and not {LOSS_TARGETS.get(name) for name in weights} & _normal_kinds(
            config
        ):
            needs = "a loss on normals, or on colour under `shading: normals`"
            raise experiment.document.error(("stages", index, "polish"), f"polishing needs {needs}")
        if not weights:
            raise experiment.document.error(keys, "at least one weight must be above 0")
        resolution = stage.resolution or 1
        share = min(1, resolution / longer_side) if resolution > 1 else resolution
        objectives.append(Objective(targets, weights, parameters, functions, batch, share))
    return objectives


def _fits_photos(
    config: Config, stage: StageConfig, dataset: Dataset, available: list[str]
) -> bool:
    """Whether a stage without `losses` lowers the likelihood of photos, rather than plain errors.

    Renders and normal maps have no noise, light or occluder to discount. Nor can remeshing tell a
    hidden part from one that is not there, so it takes a mask for the whole outline.
    """
    synthetic = any(view.is_synthetic for view in dataset.views)
    normals = "normal" in available or config.render.shading == "normals"
    remeshes = any(config.parameters[name].remesh for name in config.stage_parameters(stage))
    carves = remeshes and "mask" in available
    return not (synthetic or normals or carves or stage.polish or available == ["keypoints"])


def _normal_kinds(config: Config) -> set[str]:
    """The kinds of target that show normals."""
    return {"color", "normal"} if config.render.shading == "normals" else {"normal"}


def _default_losses(config: Config, stage: StageConfig, available: list[str]) -> Losses:
    if stage.polish:  # A mask has only outlines to give, which polishing discounts.
        return {f"{kind}_l1": 1.0 for kind in available if kind in _normal_kinds(config)}
    # Highlights are far brighter than the rest, and would rule a squared error.
    color = "color_robust" if config.render.shading == "lit" else "color"
    specs = map(spec_at_start, config.stage_parameters(stage))
    if config.render.shading == "lit" and any(spec and spec.slot in GLOSS_SLOTS for spec in specs):
        color = "color_relative"  # Highlights are what shows gloss, so they are no outliers here.
    if any(options.remesh for options in config.parameters.values()):
        color = "color_l1"  # It keeps pulling at small errors, which is where detail is.
    return {color if kind == "color" else kind: 1.0 for kind in available}
