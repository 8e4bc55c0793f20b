"""Builds the scene and its leaves from an experiment."""

from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..config.experiment import Experiment
from ..config.schema import ObjectConfig
from ..config.shading_schema import LightSection
from ..errors import InputError, reading, suggestion
from ..formats import load_mesh
from ..formats.images import read_color, read_texture
from ..geometry import shapes
from ..optim.parameter import Parameter
from ..rendering.devices import choose_device
from ..scene import rotations
from ..scene.instance import SceneObject
from ..scene.lights import LIGHT_TYPES, Light, quantities
from ..scene.material import BASE_COLOR, SLOTS, Material
from ..scene.mesh import Mesh
from ..scene.model import Model
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from ..scene.specs import Chart
from ..solvers.descent import scene_parameter
from . import user_code
from .shaping import hull_object
from .views import ConfigView, resolve_views


def build_scenes(experiment: Experiment) -> tuple[Scene, Scene, list[ConfigView]]:
    """The config's scene, the scene that its synthetic views show, and all of its views."""
    config = experiment.config
    with experiment.at("render", "device"):
        device = choose_device(config.render.device)
    meshes: dict[str | None, Mesh] = {}
    objects = targets = _objects(experiment, meshes, "objects")
    if config.target is not None:
        targets = _objects(experiment, meshes, "target", "objects")
    settings = RenderSettings(**config.render.model_dump(exclude={"device"}), seed=config.seed)
    lights = {}
    for name, light in config.lights.items():
        with experiment.at("lights", name):
            lights[name] = _light(light)
    hulls = [name for name, entry in config.objects.items() if entry.shape == "hull"]
    framed = [*(objects[name] for name in objects if name not in hulls), *targets.values()]
    views = resolve_views(experiment, torch.cat([instance.points for instance in framed]))
    cameras = [view.camera for view in views]
    with experiment.at("views"):
        target = Scene(targets, cameras, settings, device, lights=lights)
    for name in hulls:
        objects = objects | {name: hull_object(experiment, name, objects[name], views, target)}
    scene = (
        target if objects is targets else Scene(objects, cameras, settings, device, lights=lights)
    )
    _check_keypoints(experiment, scene)
    for name, entry in config.models.items():
        with experiment.at("models", name):
            function = user_code.model(entry.load, device)
            scene = _with_model(
                scene, name, Model(function, _array(entry.code).float(), entry.drives)
            )
    target = scene if objects is targets else target
    for name, value in config.values.items():
        with experiment.at("values", name):
            scene[name] = _array(value)
    return scene, target, views


def _with_model(scene: Scene, name: str, model: Model) -> Scene:
    parts = scene.objects, scene.cameras, scene.settings, scene.device
    try:
        return Scene(*parts, lights=scene.lights, models=scene.models | {name: model})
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
            is_pose = scene.table.spec(name).chart is Chart.RIGID
            if is_pose and init is not None and init.shape in ((12,), (16,), (3, 4)):
                init = torch.cat([init.flatten(), init.new_tensor([0, 0, 0, 1])])[:16].view(4, 4)
            scene.leaf(name, init, smoothing=options.smoothing)
            parameters[name] = scene_parameter(scene, name, options.lr, options.bounds)
    return parameters


def _array(value: Any) -> Tensor:
    """A config's numbers, or the .npy file that it names."""
    if isinstance(value, str):
        with reading(Path(value), "NumPy file"):
            value = np.load(value).astype(float)
            if not np.isfinite(value).all():
                raise InputError("the array holds NaN or infinity")
    return torch.tensor(value)


def _objects(
    experiment: Experiment, meshes: dict[str | None, Mesh], *keys: str
) -> dict[str, SceneObject]:
    """The objects of the config section at `keys`. `meshes` caches the files read so far."""
    objects = {}
    for name, config in attrgetter(".".join(keys))(experiment.config).items():
        with experiment.at(*keys, name, "mesh"):
            if (source := config.mesh or config.shape) not in meshes:
                meshes[source] = _mesh(config)
        mesh = meshes[source]
        for slot in SLOTS:
            value = getattr(config, slot.constant)
            value = None if value is None else _floats(value)
            with experiment.at(*keys, name, slot.texture or slot.constant):
                if slot.texture and (path := getattr(config, slot.texture)):
                    value = read_texture(Path(path), slot.channels, slot.color_space)
                if value is not None:
                    # A base colour replaces the file's materials, and its vertex colours too.
                    mesh = mesh.with_material(Material()) if slot is BASE_COLOR else mesh
                    mesh = replace(
                        mesh, materials=tuple(m.filled(slot, value) for m in mesh.materials)
                    )
        rotation = rotations.as_matrix(torch.tensor(config.rotation, dtype=torch.float64)).float()
        with experiment.at(*keys, name, "rotation"):
            rotations.check(rotation, "the matrix")
        translation, scale = _floats(config.translation), _floats(config.scale)
        objects[name] = SceneObject(mesh, translation, rotation, scale)
    return objects


def _floats(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _mesh(config: ObjectConfig) -> Mesh:
    if config.mesh is not None:
        return load_mesh(config.mesh)
    # A box stands in for a hull until the views are known.
    vertices, faces = shapes.shape("box" if config.shape == "hull" else str(config.shape))
    return Mesh(_floats(vertices), torch.from_numpy(faces))


def _light(config: LightSection) -> Light:
    given = config.model_dump(exclude_none=True)
    for name, quantity in quantities(LIGHT_TYPES[config.type]).items():
        if name in given and quantity.form == "image":
            given[name] = read_color(Path(given[name]))[0]
        elif name in given and quantity.spec:
            given[name] = _floats(given[name]) * torch.ones_like(_floats(quantity.default))
    return Light(**given)
