"""Builds the scene, its leaves and its targets from an experiment."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, reading, suggestion
from ..fitting.parameters import parameter
from ..fitting.records import Parameter
from ..formats import load_mesh
from ..formats.images import image_size, read_color
from ..geometry import shapes
from ..names import FINISHES
from ..renderers.devices import choose_device
from ..scene import (
    Camera,
    Light,
    Material,
    Mesh,
    Model,
    RenderSettings,
    Scene,
    SceneObject,
    rotations,
)
from ..scene.camera import orbit
from . import user_code
from .config import Experiment
from .schema import LightConfig, LookAtCamera, ObjectConfig, OrbitConfig, ViewConfig

DEFAULT_SIDE = 512


def build_scenes(experiment: Experiment) -> tuple[Scene, Scene]:
    """The scene as written, and the scene that its views show where they have no files."""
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
    cameras = _cameras(experiment, [*objects.values(), *goal.values()])
    with experiment.at("views"):
        scene = Scene(objects, cameras, settings, device, lights=lights)
    _check_keypoints(experiment, scene)
    models = {}
    for name, model in config.models.items():
        with experiment.at("models", name):
            models[name] = Model(
                user_code.model(model.load, device), _array(model.code).float(), model.drives
            )
            scene = _with_models(scene, models)
    target = scene if goal is objects else Scene(goal, cameras, settings, device, lights=lights)
    for name, value in config.values.items():
        with experiment.at("values", name):
            scene[name] = _array(value)
    return scene, target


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
            init = None if options.init is None else _array(options.init)
            scene.leaf(name, init, **options.model_dump(include={"smoothing"}, exclude_none=True))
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
                mesh = mesh.painted(Material(texture=read_color(Path(config.texture))[0]))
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
    vertices, faces = shapes.shape(str(config.shape))
    return Mesh(_floats(vertices), torch.from_numpy(faces))


def _light(config: LightConfig) -> Light:
    given = config.model_dump(exclude_none=True)
    for key in given.keys() & {"intensity", "position", "direction", "coefficients"}:
        given[key] = _floats(given[key]) * torch.ones(3)
    if config.image is not None:
        given["image"] = read_color(Path(config.image))[0]
    return Light(**given)


def _cameras(experiment: Experiment, framed: list[SceneObject]) -> list[Camera]:
    views = experiment.config.views
    if isinstance(views, OrbitConfig):
        points = torch.cat([placed.points for placed in framed])
        return orbit(
            points,
            views.orbit,
            views.width,
            views.height,
            views.fov,
            views.elevation,
            views.orthographic,
        )
    cameras = []
    for index, view in enumerate(views):
        with experiment.at("views", index, "camera"):
            cameras.append(_camera(view))
    return cameras


def _camera(view: ViewConfig) -> Camera:
    camera = view.camera
    width, height = camera.width, camera.height
    if width is None or height is None:
        if file := view.image or view.mask or view.depth or view.normal:
            size = image_size(Path(file))
        elif isinstance(camera, LookAtCamera):
            size = DEFAULT_SIDE, DEFAULT_SIDE
        else:
            raise InputError("a camera with K needs `width` and `height`, or an image")
        width, height = width or size[0], height or size[1]
    if isinstance(camera, LookAtCamera):
        return Camera.looking(
            camera.position, camera.look_at, camera.up, camera.fov, width, height, camera.extent
        )
    K, R, t = (torch.tensor(v, dtype=torch.float64) for v in (camera.K, camera.R, camera.t))
    return Camera(K, R, t, width, height, camera.orthographic)
