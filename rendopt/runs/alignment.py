"""Decides what the pose solver aligns before gradient descent, and sets it up for a frame."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import torch

from ..config.experiment import Experiment
from ..errors import InputError
from ..objectives.targets import Picture
from ..optim.parameter import Parameter
from ..rendering.capabilities import capabilities
from ..scene.parameters import (
    CAMERA_POSE,
    CAMERAS,
    CODE,
    POSE,
    ROTATION,
    SCALE,
    TEXTURE,
    TRANSLATION,
    VERTEX_COLORS,
)
from ..scene.scene import Scene
from ..solvers.descent import scene_parameter
from ..solvers.pose.bodies import Body, SceneKeypoints, camera_bodies, object_bodies
from ..solvers.pose.freedom import Unknowns
from ..solvers.pose.objective import TERMS
from .dataset import Dataset

Stage = Literal["objects", "cameras"]

PLACING = (POSE, ROTATION, TRANSLATION, SCALE)
"""The parameters of an object that the pose solver can fit."""
CAMERA_POSES = CAMERA_POSE.of(CAMERAS)
MIN_CAMERA_DISTANCE = 1.1
"""The pose solver frames a whole object, which it can do only from about this many radii away."""


@dataclass(frozen=True)
class Alignment:
    """What the pose solver does in each frame of a job. By default, nothing."""

    objects: Mapping[str, Unknowns] = field(default_factory=dict)
    """What it finds out about each object."""
    cameras: Unknowns | None = None
    """If it aligns the cameras, what it finds out about the scene in front of each."""
    searched: Collection[str] = ()
    """The objects that have `init: search`, and `cameras` if their poses have."""
    terms: Collection[str] = ()
    """The names of the terms that its steps may report."""
    suffices: bool = False
    """Whether it fits all parameters, and none has a learning rate that asks for Adam."""

    @property
    def stages(self) -> list[Stage]:
        """The solver's runs. Objects come first, unless the cameras have no start to see from."""
        stages: list[Stage] = ["objects"] if self.objects else []
        if self.cameras is not None:
            stages.insert(0 if CAMERAS in self.searched else len(stages), "cameras")
        return stages

    def bodies(
        self,
        stage: Stage,
        scene: Scene,
        dataset: Dataset,
        keypoints: SceneKeypoints,
        searched: Collection[str],
    ) -> list[Body]:
        """What one stage moves. Of the objects, only `searched` ignore their start this time."""
        pictures: Iterable[Picture] = dataset
        if scene.settings.shading == "normals":  # Such colours do not show the albedo.
            pictures = (replace(picture, color=None) for picture in dataset)
        if stage == "objects":
            return object_bodies(scene, self.objects, list(pictures), keypoints, searched)
        assert self.cameras is not None
        return camera_bodies(scene, self.cameras, pictures, keypoints, CAMERAS in self.searched)


@torch.no_grad()
def plan_alignment(
    experiment: Experiment, scene: Scene, parameters: Mapping[str, Parameter], dataset: Dataset
) -> Alignment:
    """The alignment that `align` asks for, or its default. `dataset` is the first frame's."""
    config = experiment.config
    searched = {scene.table[name][0] for name, each in config.parameters.items() if each.searches}
    owners = _aligned_owners(experiment, scene, dataset, searched)
    if not owners:
        return Alignment()
    placeholders = {name for name in scene.objects if _has_placeholder(experiment, scene, name)}
    objects = {
        name: _unknowns(experiment, parameters, name, albedo=name in placeholders)
        for name in owners
        if name != CAMERAS
    }
    cameras = Unknowns(albedo=bool(placeholders)) if CAMERAS in owners else None
    has_keypoints = any(view.keypoints for view in dataset.views)
    terms = (*TERMS, "keypoints") if has_keypoints else TERMS
    only_poses = parameters.keys() == set(map(POSE.of, objects))
    has_lr = any(options.lr for options in config.parameters.values())
    suffices = only_poses and not has_lr and not has_keypoints
    return Alignment(objects, cameras, searched, terms, suffices)


def _aligned_owners(
    experiment: Experiment, scene: Scene, dataset: Dataset, searched: Collection[str]
) -> list[str]:
    """The objects that go to the pose solver, and `cameras` if they do."""
    config, views = experiment.config, dataset.views
    fitted = config.parameters
    movable = [name for name in scene.objects if any(s.of(name) in fitted for s in PLACING)]
    movable += [CAMERAS] if CAMERA_POSES in fitted else []
    has_photos = any(view.image or view.mask or view.masks or view.depth for view in views)
    possible = not views[0].camera.orthographic and (has_photos or views[0].is_synthetic)

    def suits(owner: str) -> bool:
        if owner in searched or (owner != CAMERAS and POSE.of(owner) in fitted):
            return True
        if owner != CAMERAS:
            return has_photos and _seen_from_outside(scene, [owner])
        # Cameras that were aligned to a shape that is still wrong would lose a good calibration.
        return has_photos and not experiment.reshaped and _seen_from_outside(scene, scene.objects)

    if config.align or searched:
        with experiment.at("align" if config.align else "parameters"):
            if not movable or not possible:
                raise InputError(
                    "aligning needs a pose, rotation, translation or scale among the parameters, "
                    "and a perspective view with an image, a mask or depth"
                )
        return list(filter(suits, movable)) or movable
    asks_for_descent = config.align is False or bool(config.losses or config.stages)
    has_keypoints = any(view.keypoints for view in views)
    # Keypoints lead Adam in from any start, while aligning a shape that is still wrong misleads it.
    deforms = any(spec is CODE or spec.deform for spec in map(scene.table.spec, fitted))
    asks_for_descent = asks_for_descent or (has_keypoints and deforms)
    one_rendered_object = len(scene.objects) == 1 and not has_keypoints
    can_render = possible and capabilities(scene.settings.renderer).rasterizes
    if asks_for_descent or not can_render or not (has_photos or one_rendered_object):
        return []
    return list(filter(suits, movable))


def _seen_from_outside(scene: Scene, names: Iterable[str]) -> bool:
    """Whether every camera starts clear of these objects' common bounding sphere."""
    points = torch.cat([scene.vertices(name) for name in names]).double()
    centre = (points.amin(0) + points.amax(0)) / 2
    poses = scene.camera_from_world()
    distance = (poses[:, :3, :3] @ centre + poses[:, :3, 3]).norm(dim=1).min()
    return bool(distance > MIN_CAMERA_DISTANCE * (points - centre).norm(dim=1).max())


def _has_placeholder(experiment: Experiment, scene: Scene, name: str) -> bool:
    """Whether a pattern is fitted to an object from a start other than its mesh's own pattern."""
    for key in (VERTEX_COLORS.of(name), TEXTURE.of(name)):
        if (options := experiment.config.parameters.get(key)) is not None:
            colors = scene[key].reshape(-1, 3)
            return options.init is not None or bool((colors == colors[0]).all())
    return False


def _unknowns(
    experiment: Experiment, parameters: Mapping[str, Parameter], name: str, albedo: bool
) -> Unknowns:
    pose, rotation, translation, scale = (spec.of(name) for spec in PLACING)
    written = experiment.config.parameters
    limits = {
        key: parameters[key].limits(key)
        for key in (translation, scale)
        if key in written and written[key].bounds is not None
    }
    return Unknowns(
        rotation=pose in parameters or rotation in parameters,
        translation=pose in parameters or translation in parameters,
        scale=scale in parameters,
        albedo=albedo,
        translation_limits=limits.get(translation),
        scale_limits=limits.get(scale),
    )


@torch.no_grad()
def prepare_scales(
    experiment: Experiment,
    alignment: Alignment,
    scene: Scene,
    parameters: dict[str, Parameter],
    dataset: Dataset,
) -> None:
    """Bring each searched object to about its size in the first frame, if its scale is fitted.

    Step sizes, default bounds and the unit of a pose's leaf all follow an object's size, so a mesh
    in other units is converted before any of them is used. A scale that the pictures cannot
    determine is held instead, since Adam would drift along it.
    """
    scaled = {name: unknowns for name, unknowns in alignment.objects.items() if unknowns.scale}
    searched = {name: scaled[name] for name in scaled if name in alignment.searched}
    if searched and CAMERAS not in alignment.searched:
        bodies = replace(alignment, objects=searched).bodies(
            "objects", scene, dataset, {}, searched
        )
        for body in bodies:
            assert body.name is not None
            key = SCALE.of(body.name)
            scene.set_scale(body.name, scene.leaves[key].mul_(body.search.rough_growth()).clone())
            for name in parameters.keys() & {key, TRANSLATION.of(body.name)}:
                options = experiment.config.parameters[name]
                parameters[name] = scene_parameter(scene, name, options.lr, options.bounds)
    one_image = len(dataset.views) == 1 and scaled and dataset.picture(0).depth is None
    if one_image and capabilities(scene.settings.renderer).rasterizes:  # Shadows would show size.
        for name, unknowns in scaled.items():
            parameter = parameters[SCALE.of(name)]
            if unknowns.translation and not unknowns.translation_limits and not parameter.leaf.ndim:
                start = float(parameter.leaf)
                parameters[SCALE.of(name)] = replace(parameter, bounds=(start, start))
