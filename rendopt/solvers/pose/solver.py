"""The pose solver: one search for each object, stepped together and retried where they fail."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ...objectives.targets import Picture
from ...optim.records import Parameter
from ...optim.schedule import Schedule
from ...rendering.render import render
from ...scene.camera import Camera
from ...scene.scene import Scene
from ...scene.settings import RenderSettings
from .hypotheses import Hypotheses
from .object_model import ObjectModel
from .objective import TERMS
from .options import PoseOptions
from .photo import Photo, Sampler
from .search import Search
from .verdict import Finding, judge

__all__ = ["TERMS", "Aligner", "Finding"]

MAX_OCCLUDER_SIZE = 640
"""The longest side of a render of the other objects, in pixels. They only mask points out."""


class Aligner:
    """Estimates the rigid poses of a scene's objects from photos, and writes them into the scene.

    Each step is one Gauss-Newton step of every remaining hypothesis of every object.

    Args:
        scene: Holds the objects at their initial poses, and the cameras.
        names: The objects to align. Each needs a `pose` leaf. That leaf stays zero, and the pose
            to which it is relative is replaced.
        pictures: The colour, depth and masks of each camera.
        anywhere: The objects that have no initial rotation, and get a global search.
        budget: The most steps to take. If a search needs more, its levels are shortened.
        options: The settings of the searches.

    Attributes:
        steps: The most steps that it will take, with the retries that the budget allows.
        hurried: Whether the budget shortens the searches.
    """

    def __init__(
        self,
        scene: Scene,
        names: Sequence[str],
        pictures: Sequence[Picture],
        anywhere: Collection[str],
        budget: int,
        options: PoseOptions = PoseOptions(),  # noqa: B008 (It is frozen.)
    ) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._scene = scene
        self._searches: dict[str, Search] = {}
        self._views: dict[str, list[int]] = {}
        alone = len(scene.objects) == 1
        with torch.no_grad():
            cameras = _current_cameras(scene)
            for name in names:
                photos = [Photo(*pair, name, alone) for pair in zip(cameras, pictures, strict=True)]
                self._views[name] = [view for view, p in enumerate(photos) if p.shows_object]
                if showing := [photos[view] for view in self._views[name]]:
                    model = ObjectModel(scene, name)
                    start = model.hypothesis(scene[f"{name}.pose"])
                    self._searches[name] = Search(model, showing, start, name in anywhere, options)
        unmasked = any(not search.masked for search in self._searches.values())
        # Without its own mask, an object needs a second pass once its occluders have been placed.
        passes = 2 if unmasked and not alone else 1
        search_steps = sum(level.steps for level in options.levels)
        needed = passes * search_steps + 1  # The last step finds that no work is left.
        retries = [self._retry_wider()] + ([self._retry_roaming()] if unmasked else [])
        retries = retries[: max(0, budget - needed) // search_steps]
        self.steps = min(budget, needed + len(retries) * search_steps)
        self.hurried = budget < needed
        self._work = chain(self._passes(passes, min(1, budget / needed), anywhere), *retries)

    @torch.no_grad()
    def objective(self) -> dict[str, Tensor]:
        """Return the best poses' scalar costs by term, at one level so that steps compare."""
        terms = {} if self._searches else {"outline": torch.zeros(())}
        for search in self._searches.values():
            level = search.options.levels[: search.options.coarse_levels][-1]
            for term, cost in search.evaluate(search.best, level).costs.items():
                terms[term] = terms.get(term, 0) + cost[0]
        return terms

    @torch.no_grad()
    def findings(self) -> dict[str, Finding]:
        """Judge the current pose of each object that some photo shows."""
        return {name: judge(search) for name, search in self._searches.items()}

    @torch.no_grad()
    def step(self, schedule: Schedule) -> None:
        """Take one step, or end the schedule if no work is left, and update the scene."""
        if next(self._work, None) is None:
            schedule.progress = 1.0
        self.project()

    def values(self) -> Any:
        """Return the rotation and centre of each object's best hypothesis, for `restore`."""
        return {name: (s.best.rotation, s.best.centre) for name, s in self._searches.items()}

    @torch.no_grad()
    def restore(self, values: Any) -> None:
        """Make earlier `values` the best hypotheses, and write them into the scene."""
        for name, search in self._searches.items():
            search.best = Hypotheses(*values[name])
            self._scene.bound[f"{name}.pose"] = search.model.poses(search.best)[0]
            self._scene.leaves[f"{name}.pose"].zero_()

    def project(self) -> None:
        """Write the best hypotheses into the scene.

        Before the first step, this makes each rotation orthonormal, and puts the object of a global
        search on its mask.
        """
        self.restore(self.values())

    def restart(self) -> None:
        """Do nothing, since the objective never changes."""

    def state(self) -> None:
        """Save nothing: a search takes seconds, so a resumed run repeats it."""

    def load(self, state: None) -> None:
        """Load nothing, as `state` saves nothing."""

    def _passes(self, count: int, share: float, unplaced: Collection[str]) -> Iterator[object]:
        """Search for all objects `count` times, each time from the results of the last."""
        for index in range(count):
            for name, search in self._searches.items():
                if index:
                    search.start, search.is_global = search.best, False
                self._render_occluders(name, unplaced=() if index else unplaced)
            yield from zip(*(s.steps(share) for s in self._searches.values()), strict=True)

    def _retry_wider(self) -> Iterator[object]:
        """Search more widely for the objects in doubt, and keep whichever pose costs less."""
        doubted = [search for search in self._searches.values() if judge(search).doubtful]
        before = [(search.best, search.alternatives, search.best_cost()) for search in doubted]
        yield from zip(*(search.steps(effort="wide") for search in doubted), strict=True)
        for search, (best, alternatives, cost) in zip(doubted, before, strict=True):
            if search.best_cost() >= cost:
                search.best, search.alternatives = best, alternatives

    def _retry_roaming(self) -> Iterator[object]:
        """Search the whole photo for failed objects without a mask, and keep a pose that passes."""
        lost = [s for s in self._searches.values() if not s.masked and judge(s).trouble]
        before = [(search.best, search.alternatives) for search in lost]
        yield from zip(*(search.steps(effort="roaming") for search in lost), strict=True)
        for search, earlier in zip(lost, before, strict=True):
            if judge(search).trouble:
                search.best, search.alternatives = earlier

    def _render_occluders(self, name: str, unplaced: Collection[str]) -> None:
        """Give the depth of the other placed objects to each photo with no mask of this one."""
        scene = self._scene.copy()
        scene.settings = RenderSettings(samples=1)
        scene.cache = {}
        scene.objects = {k: v for k, v in scene.objects.items() if k != name and k not in unplaced}
        for view, photo in zip(self._views[name], self._searches[name].photos, strict=True):
            if scene.objects and not photo.has_instance_mask:
                width, height = photo.camera.width, photo.camera.height
                step = math.ceil(max(width, height) / MAX_OCCLUDER_SIZE)
                seen = render(scene, views=[view], width=width // step, height=height // step)
                photo.occluders = Sampler(torch.cat([seen.premultiplied_depth, seen.mask]), step)


def _current_cameras(scene: Scene) -> list[Camera]:
    """Return the scene's cameras with the current values of their parameters."""
    current = zip(scene.cameras, scene.intrinsics(), scene["cameras.pose"], strict=True)
    return [Camera(K, m[:3, :3], m[:3, 3], c.width, c.height, lens=c.lens) for c, K, m in current]
