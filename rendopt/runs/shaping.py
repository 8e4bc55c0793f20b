"""What a fit of a shape needs beyond any other: a start from the masks, and remeshing's limits."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..config.experiment import Experiment
from ..errors import InputError
from ..objectives.objective import Objective
from ..optim.parameter import Parameter
from ..scene.instance import SceneObject
from ..scene.mesh import Mesh
from ..scene.parameters import SCALE, VERTEX_COLORS, VERTEX_TRANSLATION
from ..scene.scene import Scene
from ..solvers.shape.hull import SilhouetteCone, visual_hull
from ..solvers.shape.optimizer import remeshable, replace_mesh
from ..solvers.shape.remesher import MAX_VERTICES, RemeshLimits
from .dataset import Dataset
from .views import ConfigView


def hull_object(
    experiment: Experiment, name: str, box: SceneObject, views: Sequence[ConfigView], target: Scene
) -> SceneObject:
    """An object with its stand-in mesh replaced by its visual hull in the first frame's views."""
    config = experiment.config
    views = [view for view in views if view.number not in config.held_out]
    views = [view for view in views if view.frame == views[0].frame]
    # A target that is itself a hull has no shape yet, so its renders say nothing.
    target_is_hull = any(o.shape == "hull" for o in (config.target or config).objects.values())
    cones = []
    for view, picture in zip(views, Dataset(experiment, views, target), strict=True):
        mask = picture.masks.get(name, picture.mask)
        if mask is not None and mask.any() and not (view.is_synthetic and target_is_hull):
            cones.append(SilhouetteCone(view.camera, mask, picture.ignore))
    with experiment.at("objects", name, "shape"):
        if not cones:
            raise InputError("a hull needs masks: give the views `mask` files, or a `background`")
        world, faces = visual_hull(cones)
    vertices = (world - box.translation) @ box.rotation / box.scale
    return replace(box, mesh=Mesh(vertices, faces, materials=box.mesh.materials, smooth=True))


@torch.no_grad()
def make_remeshable(experiment: Experiment, scene: Scene, parameters: dict[str, Parameter]) -> None:
    """Weld each object that is to be remeshed, at its start, or say why it cannot be."""
    for name in experiment.remeshed:
        with experiment.at("parameters", VERTEX_TRANSLATION.of(name), "remesh"):
            materials, colors = scene.appearance(name)
            mesh = replace(scene.objects[name].mesh, vertices=scene.local_vertices(name).detach())
            mesh = remeshable(replace(mesh, materials=materials, colors=colors))
        replace_mesh(scene, parameters, name, mesh)
        if VERTEX_COLORS.of(name) in scene.leaves:
            scene.leaves[VERTEX_COLORS.of(name)].copy_(mesh.vertex_albedo())


@torch.no_grad()
def remeshing_limits(
    experiment: Experiment, scene: Scene, stage: Objective
) -> dict[str, RemeshLimits]:
    """For each object that a stage remeshes, how large it and a pixel are in the median view."""
    limits = {}
    for name in experiment.remeshed:
        if VERTEX_TRANSLATION.of(name) not in stage.parameters:
            continue
        centre, poses = scene.vertices(name).mean(0).double(), scene.camera_from_world()
        depths = (poses[:, 2, :3] @ centre + poses[:, 2, 3]).abs()
        pixel_widths = (1 if scene.cameras[0].orthographic else depths) / scene.intrinsics()[
            :, 0, 0
        ]
        pixel_widths = pixel_widths / scene[SCALE.of(name)].mean()
        # Without a mask or depth, the object is taken to span half of the view each way.
        areas = torch.full_like(pixel_widths, scene.width * scene.height / 4)
        for kind in ("depth", "mask"):
            if kind in stage.targets.images:
                covered = stage.targets.images[kind].count_nonzero((1, 2))
                areas = torch.where(covered > 0, covered, areas)
        options = experiment.config.parameters[VERTEX_TRANSLATION.of(name)]
        limits[name] = RemeshLimits(
            pixel_width=float(pixel_widths.median()),
            extent=float((areas.sqrt() * pixel_widths).median()),
            max_vertices=options.max_vertices or MAX_VERTICES,
            smoothing=1.0 if options.smoothing is None else options.smoothing,
            lr=options.lr or 1.0,
        )
    return limits
