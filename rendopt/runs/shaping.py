"""What a fit of a shape needs beyond any other: a start from the masks, and limits."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..config.experiment import Experiment
from ..errors import InputError
from ..objectives.targets import Targets
from ..optim.records import Parameter
from ..scene.instance import SceneObject
from ..scene.mesh import Mesh
from ..scene.scene import Scene
from ..solvers.shape.hull import Cone, visual_hull
from ..solvers.shape.optimizer import remeshable, set_shape
from ..solvers.shape.remesher import MOST_VERTICES, Limits
from .dataset import Footage
from .views import Shot


def hull_object(
    experiment: Experiment, name: str, placed: SceneObject, shots: Sequence[Shot], shown: Scene
) -> SceneObject:
    """An object whose mesh is the hull of its masks, in the first frame's views that are fitted."""
    config = experiment.config
    shots = [shot for shot in shots if shot.number not in config.held_out]
    shots = [shot for shot in shots if shot.view.frame == shots[0].view.frame]
    goal = config.objects if config.target is None else config.target.objects
    unknown = any(own.shape == "hull" for own in goal.values())
    cones = []
    for shot, picture in zip(shots, Footage(experiment, shots, shown), strict=True):
        mask = picture.masks.get(name, picture.mask)
        if mask is not None and mask.any() and not (shot.blank and unknown):
            cones.append(Cone(shot.view.camera, mask))
    with experiment.at("objects", name, "shape"):
        if not cones:
            raise InputError("a hull needs masks: give the views `mask` files, or a `background`")
        world, faces = visual_hull(cones)
    vertices = (world - placed.translation) @ placed.rotation / placed.scale
    return replace(placed, mesh=Mesh(vertices, faces, materials=placed.mesh.materials, smooth=True))


def shaped_objects(experiment: Experiment) -> list[str]:
    config = experiment.config
    return [name for name in config.objects if f"{name}.vertex_translation" in config.parameters]


def remeshed_objects(experiment: Experiment) -> list[str]:
    return [
        key.rpartition(".")[0] for key, own in experiment.config.parameters.items() if own.remesh
    ]


@torch.no_grad()
def make_remeshable(experiment: Experiment, scene: Scene, parameters: dict[str, Parameter]) -> None:
    """Weld each object that is to be remeshed, at its start, or say why it cannot be."""
    for name in remeshed_objects(experiment):
        with experiment.at("parameters", f"{name}.vertex_translation", "remesh"):
            materials, colors = scene.look(name)
            mesh = replace(scene.objects[name].mesh, vertices=scene.own_vertices(name).detach())
            mesh = remeshable(replace(mesh, materials=materials, colors=colors))
        set_shape(scene, parameters, name, mesh)
        if (key := f"{name}.vertex_colors") in scene.leaves:
            scene.leaves[key].copy_(mesh.vertex_albedo())


@torch.no_grad()
def limits_of(experiment: Experiment, scene: Scene, name: str, targets: Targets) -> Limits:
    """Sizes follow what the views show of the object, wherever its mesh is now."""
    options = experiment.config.parameters[f"{name}.vertex_translation"]
    centre, poses = scene.vertices(name).mean(0).double(), scene["cameras.pose"]
    depths = (poses[:, 2, :3] @ centre + poses[:, 2, 3]).abs()
    pixels = (1 if scene.cameras[0].orthographic else depths) / scene.intrinsics()[:, 0, 0]
    pixels = pixels / scene[f"{name}.scale"].mean()
    areas = torch.full_like(pixels, scene.width * scene.height / 4)
    for kind in ("depth", "mask"):
        if kind in targets.images:
            covered = targets.images[kind].count_nonzero((1, 2))
            areas = torch.where(covered > 0, covered, areas)
    return Limits(
        float(pixels.median()),
        float((areas.sqrt() * pixels).median()),
        options.max_vertices or MOST_VERTICES,
        1.0 if options.smoothing is None else options.smoothing,
        options.lr or 1.0,
    )
