"""Builds the scene and its leaves from an experiment."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..config.experiment import Experiment
from ..config.schema import LightConfig, ObjectConfig
from ..errors import InputError, reading, suggestion
from ..formats import load_mesh
from ..formats.images import read_color, read_texture
from ..geometry import shapes
from ..names import FINISHES
from ..objectives.parameters import parameter
from ..optim.records import Parameter
from ..rendering.devices import choose_device
from ..scene import rotations
from ..scene.instance import SceneObject
from ..scene.lights import Light
from ..scene.mesh import Material, Mesh
from ..scene.model import Model
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from . import user_code
from .shaping import hull_object
from .views import Shot, resolve


class Setup(NamedTuple):
    scene: Scene
    """As written, with all its views."""
    shown: Scene
    """What the views without files show."""
    shots: list[Shot]


def build_scenes(experiment: Experiment) -> Setup:
    config, meshes = experiment.config, dict[str | None, Mesh]()
    with experiment.at("render", "device"):
        device = choose_device(config.render.device)
    objects = _objects(experiment, config.objects, meshes, "objects")
    goal = objects
    if config.target is not None:
        goal = _objects(experiment, config.target.objects, meshes, "target", "objects")
    settings = RenderSettings(**config.render.model_dump(exclude={"device"}), seed=config.seed)
    lights = {}
    for name, light in config.lights.items():
        with experiment.at("lights", name):
            lights[name] = _light(light)
    hulls = [name for name, own in config.objects.items() if own.shape == "hull"]
    framed = [*(own for name, own in objects.items() if name not in hulls), *goal.values()]
    shots = resolve(experiment, torch.cat([placed.points for placed in framed]))
    cameras = [shot.view.camera for shot in shots]
    with experiment.at("views"):
        shown = Scene(goal, cameras, settings, device, lights=lights)
    for name in hulls:
        objects = objects | {name: hull_object(experiment, name, objects[name], shots, shown)}
    scene = shown if goal is objects else Scene(objects, cameras, settings, device, lights=lights)
    _check_keypoints(experiment, scene)
    models = {}
    for name, model in config.models.items():
        with experiment.at("models", name):
            models[name] = Model(
                user_code.model(model.load, device), _array(model.code).float(), model.drives
            )
            scene = _with_models(scene, models)
    shown = scene if goal is objects else shown
    for name, value in config.values.items():
        with experiment.at("values", name):
            scene[name] = _array(value)
    return Setup(scene, shown, shots)


def _with_models(scene: Scene, models: Mapping[str, Model]) -> Scene:
    try:
        return Scene(
            scene.objects,
            scene.cameras,
            scene.settings,
            scene.device,
            lights=scene.lights,
            models=models,
        )
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the model fails on its code: {type(error).__name__}: {error}") from error


def _check_keypoints(experiment: Experiment, scene: Scene) -> None:
    views = experiment.config.views
    for index, view in enumerate(views if isinstance(views, list) else ()):
        for name, rows in (view.keypoints or {}).items():
            with experiment.at("views", index, "keypoints", name):
                if name not in scene.objects:
                    raise InputError(f"unknown object; {suggestion(name, scene.objects)}")
                if max(row[0] for row in rows) >= (count := len(scene.objects[name].mesh.vertices)):
                    raise InputError(f"the mesh has only {count} vertices, counted from 0")


def make_leaves(experiment: Experiment, scene: Scene) -> dict[str, Parameter]:
    """Give each of the experiment's parameters a leaf in `scene`."""
    parameters = {}
    for name, options in experiment.config.parameters.items():
        with experiment.at("parameters", name):
            init = None if options.init is None or options.searches else _array(options.init)
            if name.endswith(".pose") and init is not None and init.shape in ((12,), (16,), (3, 4)):
                init = torch.cat([init.flatten(), init.new_tensor([0, 0, 0, 1])])[:16].view(4, 4)
            scene.leaf(name, init, smoothing=options.smoothing)
            parameters[name] = parameter(scene, name, options.lr, options.bounds)
    return parameters


def _array(value: Any) -> Tensor:
    if isinstance(value, str):
        with reading(Path(value), "NumPy file"):
            value = np.load(value).astype(float)
            if not np.isfinite(value).all():
                raise InputError("the array holds NaN or infinity")
    return torch.tensor(value)


def _objects(
    experiment: Experiment,
    configs: Mapping[str, ObjectConfig],
    meshes: dict[str | None, Mesh],
    *keys: str,
) -> dict[str, SceneObject]:
    """`meshes` holds the files read so far."""
    objects = {}
    for name, config in configs.items():
        with experiment.at(*keys, name, "mesh"):
            if (source := config.mesh or config.shape) not in meshes:
                meshes[source] = _mesh(config)
        mesh = meshes[source]
        if config.color is not None:
            mesh = mesh.painted(Material(_floats(config.color)))
        if config.texture is not None:
            with experiment.at(*keys, name, "texture"):
                mesh = mesh.painted(Material(texture=read_texture(Path(config.texture))))
        if finish := config.model_dump(include=set(FINISHES), exclude_none=True):
            changes: dict[str, Any] = {kind: _floats(value) for kind, value in finish.items()}
            mesh = replace(mesh, materials=tuple(replace(m, **changes) for m in mesh.materials))
        rotation = rotations.as_matrix(torch.tensor(config.rotation, dtype=torch.float64)).float()
        with experiment.at(*keys, name, "rotation"):
            rotations.check(rotation, "the matrix")
        objects[name] = SceneObject(
            mesh, _floats(config.translation), rotation, _floats(config.scale)
        )
    return objects


def _floats(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _mesh(config: ObjectConfig) -> Mesh:
    if config.mesh is not None:
        return load_mesh(config.mesh)
    vertices, faces = shapes.shape("box" if config.shape == "hull" else str(config.shape))
    return Mesh(_floats(vertices), torch.from_numpy(faces))


def _light(config: LightConfig) -> Light:
    given = config.model_dump(exclude_none=True)
    for key in given.keys() & {"intensity", "position", "direction", "coefficients"}:
        given[key] = _floats(given[key]) * torch.ones(3)
    if config.image is not None:
        given["image"] = read_color(Path(config.image))[0]
    return Light(**given)
