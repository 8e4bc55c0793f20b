"""The pose solver: one search for each object, stepped together and retried where they fail."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import torch

from ...objectives.targets import Picture
from ...optim.loop import finite_loss
from ...optim.records import Outcome, Status, Step
from ...optim.schedule import Schedule
from ...rendering.render import render
from ...scene.camera import Camera
from ...scene.parameters import POSE
from ...scene.scene import Scene
from ...scene.settings import RenderSettings
from ..protocol import Solution, State
from .object_model import ObjectModel
from .options import PoseOptions
from .photo import Photo, Sampler
from .search import Search
from .verdict import judge

MAX_OCCLUDER_SIZE = 640
"""The longest side of a render of the other objects, in pixels. They only mask points out."""


class PoseSolver:
    """Estimates the rigid poses of a scene's objects from photos, and writes them into the scene.

    Each step is one Gauss-Newton step of every remaining hypothesis of every object.

    Args:
        scene: Holds the objects at their initial poses, and the cameras.
        names: The objects to align. Each needs a `pose` leaf. That leaf stays zero, and the pose
            to which it is relative is replaced.
        pictures: The colour, depth and masks of each camera.
        global_search: The objects that have no initial rotation, and get a global search.
        budget: The most steps to take. If a search needs more, its levels are shortened.
        options: The settings of the searches.
    """

    @torch.no_grad()
    def __init__(
        self,
        scene: Scene,
        names: Sequence[str],
        pictures: Sequence[Picture],
        global_search: Collection[str],
        budget: int,
        options: PoseOptions = PoseOptions(),  # noqa: B008 (It is frozen.)
    ) -> None:
        self._scene = scene
        self._searches: dict[str, Search] = {}
        self._views: dict[str, list[int]] = {}
        alone = len(scene.objects) == 1
        cameras = _current_cameras(scene)
        for name in names:
            photos = [Photo(*pair, name, alone) for pair in zip(cameras, pictures, strict=True)]
            self._views[name] = [view for view, p in enumerate(photos) if p.shows_object]
            if showing := [photos[view] for view in self._views[name]]:
                model = ObjectModel(scene, name)
                start = model.hypothesis(scene.pose(name))
                self._searches[name] = Search(model, showing, start, name in global_search, options)
        unmasked = any(not search.masked for search in self._searches.values())
        # Without its own mask, an object needs a second pass once its occluders have been placed.
        passes = 2 if unmasked and not alone else 1
        search_steps = sum(level.steps for level in options.levels)
        needed = passes * search_steps + 1  # The last step finds that no work is left.
        retries = [self._retry_wider()] + ([self._retry_roaming()] if unmasked else [])
        retries = retries[: max(0, budget - needed) // search_steps]
        self._schedule = Schedule(min(budget, needed + len(retries) * search_steps), False)
        status: Status = "finished" if budget < needed else "converged"
        self._outcome = Outcome(status, 0, 0.0, math.nan, math.nan)
        self._work = chain(self._passes(passes, min(1, budget / needed), global_search), *retries)

    @torch.no_grad()
    def run(self, state: State | None = None) -> Iterator[Step]:
        """Yield the start and each step. Each leaves the best poses so far in the scene."""
        schedule, status = self._schedule, self._outcome.status
        self.apply_best()
        terms = self._costs()
        first_loss = sum(terms.values())
        started = time.perf_counter()
        for index in range(schedule.steps + 1):
            if index:
                if next(self._work, None) is None:
                    schedule.progress = 1.0
                schedule.advance(None)
                self.apply_best()
                terms = self._costs()
            seconds = time.perf_counter() - started if index else 0.0
            self._outcome = Outcome(status, index, seconds, first_loss, sum(terms.values()))
            yield Step(index, 0, schedule.progress, seconds, self._outcome.final_loss, terms)
            if schedule.progress == 1:
                return

    def state(self) -> None:
        """Save nothing: a search takes seconds, so a resumed run repeats it."""

    @torch.no_grad()
    def result(self) -> Solution:
        """Judge the pose of each object that some photo shows."""
        findings = {name: judge(search) for name, search in self._searches.items()}
        return Solution(self._outcome, findings=findings)

    @torch.no_grad()
    def apply_best(self) -> None:
        """Write the best hypotheses into the scene.

        Before the first step, this makes each rotation orthonormal, and puts the object of a global
        search on its mask.
        """
        for name, search in self._searches.items():
            self._scene.bound[POSE.of(name)] = search.model.poses(search.best)[0]
            self._scene.leaves[POSE.of(name)].zero_()

    def _costs(self) -> dict[str, float]:
        """Return the best poses' costs by term, always at the same level so that steps compare."""
        terms = {} if self._searches else {"outline": torch.zeros(())}
        for search in self._searches.values():
            level = search.options.levels[: search.options.coarse_levels][-1]
            for term, cost in search.evaluate(search.best, level).costs.items():
                terms[term] = terms.get(term, 0) + cost[0]
        return {term: finite_loss(term, cost) for term, cost in terms.items()}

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
        lost = [s for s in self._searches.values() if not s.masked and judge(s).failure]
        before = [(search.best, search.alternatives) for search in lost]
        yield from zip(*(search.steps(effort="roaming") for search in lost), strict=True)
        for search, earlier in zip(lost, before, strict=True):
            if judge(search).failure:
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
    current = zip(scene.cameras, scene.intrinsics(), scene.camera_from_world(), strict=True)
    return [Camera(K, m[:3, :3], m[:3, 3], c.width, c.height, lens=c.lens) for c, K, m in current]
