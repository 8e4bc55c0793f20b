"""Steps the poses of a scene's objects towards its photos, for the loop."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...objectives.targets import Picture
from ...optim.records import Parameter
from ...optim.schedule import Schedule
from ...rendering.render import render
from ...scene import rotations
from ...scene.camera import Camera
from ...scene.scene import Scene
from ...scene.settings import RenderSettings
from .hypotheses import Guesses
from .object_model import Sitter
from .photo import Layer, Photo
from .search import ROUNDS, Search

TERMS = ("outline", "mask", "depth", "depth_edges", "color", "edges")

SHARES = {
    "mask": (0.92, 0.985, "the object covers {:.0%} of its mask"),
    "outline": (0.4, 0.5, "{:.0%} of its outline lies on the mask's"),
    "depth": (0.35, 0.5, "{:.0%} of its surface lies at the measured depth"),
    "edges": (0.45, 0.53, "{:.0%} of its outline lies on edges in the pictures"),
}
"""Below any first share a pose is far from its target, and below a second it is in doubt."""
FAIR = {"mask": 0.96, "outline": 0.6}
"""A rough mask explains a fall below the first, and a hidden part the second, but not both."""
OTHERS_SIDE = 640


@dataclass(frozen=True)
class Finding:
    """How an object's pose agrees with the photos."""

    residuals: dict[str, float]
    score: float
    """From 0 to 1: the mean share of its points that agree."""
    trouble: str
    """Why it is far from its target, if it is."""
    doubtful: bool
    alternatives: list[Tensor]
    """Other 4x4 poses, with scale, that fit as well."""


class Aligner:
    """Each step is one Gauss-Newton step of every guess that is left, for every object.

    Args:
        names: The objects, each of which has a pose leaf. It stays zero, and its start moves.
        pictures: One for each camera.
        anywhere: The objects whose start says nothing.
    """

    def __init__(
        self,
        scene: Scene,
        names: Sequence[str],
        pictures: Sequence[Picture],
        anywhere: Collection[str],
        budget: int,
    ) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._scene, self._unplaced, alone = scene, set(anywhere), len(scene.objects) == 1
        self._searches: dict[str, Search] = {}
        self._views: dict[str, list[int]] = {}
        with torch.no_grad():
            cameras = _current_cameras(scene)
            for name in names:
                photos = [Photo(*pair, name, alone) for pair in zip(cameras, pictures, strict=True)]
                if views := [view for view, photo in enumerate(photos) if photo.shows_it]:
                    sitter, self._views[name] = Sitter(scene, name), views
                    start = _as_guess(sitter, scene[f"{name}.pose"])
                    own = [photos[view] for view in views]
                    self._searches[name] = Search(sitter, own, start, name in anywhere)
        unmasked = any(not search.masked for search in self._searches.values())
        self._passes = 1 + (unmasked and not alone)
        one = sum(plan.steps for plan in ROUNDS)
        needed = self._passes * one + 1
        retries = [self._widen(), self._roam()] if unmasked else [self._widen()]
        retries = retries[: max(0, budget - needed) // one]
        self.steps, self.hurried = min(budget, needed + len(retries) * one), budget < needed
        self._work = self._all_steps(min(1, budget / needed), retries)

    @torch.no_grad()
    def objective(self) -> dict[str, Tensor]:
        """The costs of the best poses so far, measured alike at every step."""
        terms = {"outline": torch.zeros(())} if not self._searches else {}
        for search in self._searches.values():
            for name, cost in search.judge(search.best, ROUNDS[3]).costs.items():
                terms[name] = terms.get(name, 0) + cost[0]
        return terms

    @torch.no_grad()
    def findings(self) -> dict[str, Finding]:
        """For the objects that a photo shows."""
        return {name: self._finding(name, search) for name, search in self._searches.items()}

    @torch.no_grad()
    def step(self, schedule: Schedule) -> None:
        if next(self._work, True):
            schedule.progress = 1.0
        self.restore(self.values())

    def values(self) -> Any:
        return {name: (s.best.rotation, s.best.centre) for name, s in self._searches.items()}

    @torch.no_grad()
    def restore(self, values: Any) -> None:
        for name, search in self._searches.items():
            search.best = Guesses(*values[name])
            self._scene.bound[f"{name}.pose"] = _as_poses(search.sitter, search.best)[0]
            self._scene.leaves[f"{name}.pose"].zero_()

    def project(self) -> None:
        """A search starts on its mask, and a typed rotation is made exact."""
        self.restore(self.values())

    def restart(self) -> None:
        """There is one objective."""

    def state(self) -> None:
        """A search takes seconds, so it is repeated and not saved."""

    def load(self, state: None) -> None:
        """See `state`."""

    def _all_steps(self, share: float, retries: Sequence[Iterator[bool]]) -> Iterator[bool]:
        for again in range(self._passes):
            for name, search in self._searches.items():
                if again:
                    search.begin_again()
                self._show_others(name, search)
            yield from _together([search.steps(share) for search in self._searches.values()])
            self._unplaced.clear()
        for retry in retries:
            yield from retry

    def _widen(self) -> Iterator[bool]:
        """Search harder for the objects in doubt, and keep whichever pose costs less."""
        doubted = [s for name, s in self._searches.items() if self._finding(name, s).doubtful]
        before = [(search.best, search.rivals, search.cost()) for search in doubted]
        yield from _together([search.steps(effort="wide") for search in doubted])
        for search, (best, rivals, cost) in zip(doubted, before, strict=True):
            if search.cost() >= cost:
                search.best, search.rivals = best, rivals

    def _roam(self) -> Iterator[bool]:
        """Look all over the frame for the objects that are lost and have no mask."""
        lost = {
            name: search
            for name, search in self._searches.items()
            if not search.masked and self._finding(name, search).trouble
        }
        before = {name: (search.best, search.rivals) for name, search in lost.items()}
        yield from _together([search.steps(effort="roaming") for search in lost.values()])
        for name, search in lost.items():
            if self._finding(name, search).trouble:
                search.best, search.rivals = before[name]

    def _show_others(self, name: str, search: Search) -> None:
        """Tell the photos that have no mask of this object where the other objects are."""
        scene = self._scene.copy()
        scene.settings, scene.cache = RenderSettings(samples=1), {}
        scene.objects = {
            other: placed
            for other, placed in scene.objects.items()
            if other != name and other not in self._unplaced
        }
        for view, photo in zip(self._views[name], search.photos, strict=True):
            if scene.objects and not photo.own_mask:
                step = -(-max(photo.camera.width, photo.camera.height) // OTHERS_SIDE)
                width, height = photo.camera.width // step, photo.camera.height // step
                seen = render(scene, views=[view], width=width, height=height)
                photo.others = Layer(torch.cat([seen.premultiplied_depth, seen.mask]), step)

    def _finding(self, name: str, search: Search) -> Finding:
        verdict = search.judge(search.best, ROUNDS[-1])
        matched = {cue: float(share) for cue, share in verdict.matched.items()}
        if not search.masked:  # A mask of several objects is not for this one alone to cover.
            matched.pop("mask", None)
        # Of the edges in colour and in depth, the clearer count most. A mask replaces both.
        if edges := [matched.pop(cue) for cue in ("edges", "depth_edges") if cue in matched]:
            matched |= {} if "outline" in matched else {"edges": (3 * max(edges) + min(edges)) / 4}
        troubles = [
            words.format(matched[cue])
            for cue, (least, _, words) in SHARES.items()
            if matched.get(cue, 1) < least
        ]
        if not troubles and all(matched.get(cue, 1) < fair for cue, fair in FAIR.items()):
            troubles = [SHARES[cue][2].format(matched[cue]) for cue in FAIR]
        alternatives = _as_poses(search.sitter, search.rivals)
        alternatives[:, :3, :3] *= self._scene[f"{name}.scale"]
        return Finding(
            {cue: float(error) for cue, error in verdict.errors.items() if error < 1e5},
            sum(matched.values()) / len(matched),
            " and ".join(troubles),
            any(matched.get(cue, 1) < sure for cue, (_, sure, _) in SHARES.items()),
            list(alternatives),
        )


def _together(searches: list[Iterator[None]]) -> Iterator[bool]:
    for _ in zip(*searches, strict=True):
        yield False


def _current_cameras(scene: Scene) -> list[Camera]:
    placed = zip(scene.cameras, scene.intrinsics(), scene["cameras.pose"], strict=True)
    return [Camera(K, m[:3, :3], m[:3, 3], c.width, c.height, lens=c.lens) for c, K, m in placed]


def _as_guess(sitter: Sitter, pose: Tensor) -> Guesses:
    # A rotation that was typed in is orthonormal only to a few digits.
    left, _, right = torch.linalg.svd(pose[:3, :3].double())
    centre = left @ right @ sitter.centre.double() + pose[:3, 3]
    return Guesses((left @ right)[None], centre[None] / sitter.radius)


def _as_poses(sitter: Sitter, guesses: Guesses) -> Tensor:
    origin = guesses.centre * sitter.radius - guesses.rotation @ sitter.centre.double()
    return rotations.affine(guesses.rotation, origin)
