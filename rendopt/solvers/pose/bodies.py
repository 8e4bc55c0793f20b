"""What the pose solver moves: an object in the world, or the whole scene in front of one camera."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...objectives.targets import Keypoints, Picture
from ...rendering.render import render
from ...scene.camera import Camera
from ...scene.parameters import CAMERA_POSE, CAMERAS, POSE, ROTATION, SCALE, TRANSLATION
from ...scene.scene import Scene
from ...scene.settings import RenderSettings
from .freedom import Unknowns
from .object_model import ObjectModel
from .options import PoseOptions
from .photo import Photo, Sampler
from .search import Search

MAX_OCCLUDER_SIZE = 640
"""The longest side of a render of the other objects, in pixels. They only mask points out."""

SceneKeypoints = Mapping[str, Sequence[Keypoints]]
"""The keypoints of all views, by object."""


class Body(ABC):
    """One search, and its tie to the scene's parameters."""

    search: Search
    name: str | None = None
    """The object on which its finding is reported, if there is one."""
    needs_occluders = False
    """Whether only the other objects can tell where it is hidden, as it has no mask of its own."""
    has_fallback: bool
    """Whether to return to the start if the search fails, for gradient descent to go on from."""

    @abstractmethod
    def apply(self) -> None:
        """Write the search's best hypothesis into the scene."""

    @abstractmethod
    def render_occluders(self, unplaced: Collection[str | None]) -> None:
        """Tell its photos of the objects that may hide it, except for those not yet placed."""


class ObjectBody(Body):
    """One object, in the photos that show it, which are given by view."""

    name: str

    def __init__(self, scene: Scene, name: str, views: Sequence[int], search: Search) -> None:
        self._scene, self._views = scene, views
        self.name, self.search = name, search
        self.needs_occluders = not search.masked and len(scene.objects) > 1
        is_whole = search.freedom.turns and search.freedom.shifts
        self.has_fallback = not (is_whole or search.masked or search.is_global)

    def apply(self) -> None:
        """A rotation's or a pose's leaf stays zero, and the value that it changes is replaced."""
        scene, search = self._scene, self.search
        pose = search.model.poses(search.best)[0]
        for spec, value in ((POSE, pose), (ROTATION, pose[:3, :3])):
            if (key := spec.of(self.name)) in scene.leaves:
                scene.bound[key] = value
                scene.leaves[key].zero_()
        if (key := TRANSLATION.of(self.name)) in scene.leaves:
            scene.leaves[key].copy_(pose[:3, 3])
        if search.freedom.grows:
            scene.leaves[SCALE.of(self.name)].copy_(search.model.scale * search.best.size[0])

    def render_occluders(self, unplaced: Collection[str | None]) -> None:
        scene = self._scene.with_settings(RenderSettings(samples=1))
        scene.cache = {}
        scene.objects = {k: v for k, v in scene.objects.items() if k not in (self.name, *unplaced)}
        for view, photo in zip(self._views, self.search.photos, strict=True):
            if scene.objects and not photo.has_instance_mask:
                width, height = photo.camera.width, photo.camera.height
                step = math.ceil(max(width, height) / MAX_OCCLUDER_SIZE)
                seen = render(scene, views=[view], width=width // step, height=height // step)
                photo.occluders = Sampler(torch.cat([seen.premultiplied_depth, seen.mask]), step)


class CameraBody(Body):
    """The scene in one camera's frame, where its pose is that camera's camera-from-world matrix."""

    def __init__(self, scene: Scene, view: int, search: Search) -> None:
        self._scene, self._view = scene, view
        self.search = search
        self.has_fallback = not search.is_global

    def apply(self) -> None:
        scene, key = self._scene, CAMERA_POSE.of(CAMERAS)
        poses = scene.camera_from_world()
        poses[self._view] = self.search.model.poses(self.search.best)[0]
        scene.bound[key] = poses
        scene.leaves[key].zero_()

    def render_occluders(self, unplaced: Collection[str | None]) -> None:
        """The objects are rendered together, so they already hide each other."""


@torch.no_grad()
def object_bodies(
    scene: Scene,
    unknowns: Mapping[str, Unknowns],
    pictures: Sequence[Picture],
    keypoints: SceneKeypoints,
    searched: Collection[str],
    options: PoseOptions = PoseOptions(),  # noqa: B008 (It is frozen.)
) -> list[Body]:
    """Return a body for each object in `unknowns` that some picture shows.

    Each unknown needs a leaf in the scene. The start of an object in `searched` says nothing.
    """
    cameras, alone = _current_cameras(scene), len(scene.objects) == 1
    bodies: list[Body] = []
    for name, unknown in unknowns.items():
        model = ObjectModel.of_object(scene, name)
        photos = {}
        for view, (camera, picture) in enumerate(zip(cameras, pictures, strict=True)):
            photo = Photo(camera, picture, name, alone, _keypoints_in(view, model, keypoints))
            if photo.shows_object:
                photos[view] = photo
        if photos:
            start = model.hypothesis(scene.pose(name))
            search = Search(model, [*photos.values()], start, name in searched, options, unknown)
            bodies.append(ObjectBody(scene, name, list(photos), search))
    return bodies


@torch.no_grad()
def camera_bodies(
    scene: Scene,
    unknowns: Unknowns,
    pictures: Iterable[Picture],
    keypoints: SceneKeypoints,
    searched: bool,
    options: PoseOptions = PoseOptions(),  # noqa: B008 (It is frozen.)
) -> list[Body]:
    """Return a body for each camera whose picture shows the scene. `cameras.pose` needs a leaf.

    If a view has masks of some objects, it is aligned by those objects alone.
    """
    models: dict[tuple[str, ...], ObjectModel] = {}
    poses = scene.camera_from_world()
    bodies: list[Body] = []
    for view, (camera, picture) in enumerate(zip(_current_cameras(scene), pictures, strict=True)):
        if (names := tuple(picture.masks or scene.objects)) not in models:
            models[names] = ObjectModel.of_scene(scene, names)
        model = models[names]
        at_origin = replace(camera, R=torch.eye(3).to(camera.R), t=torch.zeros_like(camera.t))
        marked = _keypoints_in(view, model, keypoints)
        photo = Photo(at_origin, replace(picture, masks={}), "", alone=True, keypoints=marked)
        if photo.shows_object:
            search = Search(
                model, [photo], model.hypothesis(poses[view]), searched, options, unknowns
            )
            bodies.append(CameraBody(scene, view, search))
    return bodies


def _keypoints_in(
    view: int, model: ObjectModel, keypoints: SceneKeypoints
) -> tuple[Tensor, Tensor] | None:
    """Return a view's keypoints as (n, 3) points of the model and their (n, 2) pixels, if any."""
    points, pixels = [], []
    for name, mesh in model.meshes.items():
        for marked in keypoints.get(name, ()):
            if marked.view == view:
                points.append(mesh.vertices[marked.vertices])
                pixels.append(marked.pixels.float())
    return (torch.cat(points), torch.cat(pixels)) if points else None


def _current_cameras(scene: Scene) -> list[Camera]:
    """Return the scene's cameras with the current values of their parameters."""
    current = zip(scene.cameras, scene.intrinsics(), scene.camera_from_world(), strict=True)
    return [Camera(K, m[:3, :3], m[:3, 3], c.width, c.height, lens=c.lens) for c, K, m in current]
