"""The pose solver: one search for each body, stepped together and retried where they fail."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import chain

import torch

from ...optim.loop import finite_loss
from ...optim.records import Outcome, Status, Step
from ...optim.schedule import Schedule
from ..protocol import Solution, State
from .bodies import Body
from .hypotheses import Hypotheses
from .options import PoseOptions
from .verdict import judge


class PoseSolver:
    """Estimates the poses of a scene's objects or cameras from photos, and writes them into it.

    Each step is one Gauss-Newton step of every remaining hypothesis of every body.

    Args:
        bodies: What is aligned, from `object_bodies` or `camera_bodies`.
        budget: The most steps to take. If a search needs more, its levels are shortened.
    """

    def __init__(self, bodies: Sequence[Body], budget: int) -> None:
        self._bodies = bodies
        self._searches = [body.search for body in bodies]
        options = bodies[0].search.options if bodies else PoseOptions()
        roams = any(search.can_roam for search in self._searches)
        # Without its own mask, an object needs a second pass once its occluders have been placed.
        passes = 2 if any(body.needs_occluders for body in bodies) else 1
        search_steps = sum(level.steps for level in options.levels)
        needed = passes * search_steps + 1  # The last step finds that no work is left.
        retries = [self._retry_wider()] + ([self._retry_roaming()] if roams else [])
        retries = retries[: max(0, budget - needed) // search_steps]
        self._schedule = Schedule(min(budget, needed + len(retries) * search_steps), False)
        status: Status = "finished" if budget < needed else "converged"
        self._outcome = Outcome(status, 0, 0.0, math.nan, math.nan)
        fallback = self._fall_back([search.start for search in self._searches])
        self._work = chain(self._passes(passes, min(1, budget / needed)), *retries, fallback)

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
        findings = {body.name: judge(body.search) for body in self._bodies if body.name}
        return Solution(self._outcome, findings=findings)

    @torch.no_grad()
    def apply_best(self) -> None:
        """Write the best hypotheses into the scene.

        Before the first step, this makes each rotation orthonormal, and puts the object of a global
        search on its mask.
        """
        for body in self._bodies:
            body.apply()

    def _costs(self) -> dict[str, float]:
        """Return the best poses' costs by term, always at the same level so that steps compare."""
        terms = {} if self._searches else {"outline": torch.zeros(())}
        for search in self._searches:
            level = search.options.levels[: search.options.coarse_levels][-1]
            for term, cost in search.evaluate(search.best, level).costs.items():
                terms[term] = terms.get(term, 0) + cost[0]
        return {term: finite_loss(term, cost) for term, cost in terms.items()}

    def _passes(self, count: int, share: float) -> Iterator[object]:
        """Search for all bodies `count` times, each time from the results of the last."""
        unplaced = [body.name for body in self._bodies if body.search.is_global]
        for index in range(count):
            for body in self._bodies:
                if index:
                    body.search.start, body.search.is_global = body.search.best, False
                body.render_occluders(unplaced=() if index else unplaced)
            yield from zip(*(search.steps(share) for search in self._searches), strict=True)

    def _retry_wider(self) -> Iterator[object]:
        """Search more widely for the objects in doubt, and keep whichever pose costs less."""
        doubted = [search for search in self._searches if judge(search).doubtful]
        before = [(search.best, search.alternatives, search.best_cost()) for search in doubted]
        yield from zip(*(search.steps(effort="wide") for search in doubted), strict=True)
        for search, (best, alternatives, cost) in zip(doubted, before, strict=True):
            if search.best_cost() >= cost:
                search.best, search.alternatives = best, alternatives

    def _retry_roaming(self) -> Iterator[object]:
        """Search the whole photo for failed objects without a mask, and keep a pose that passes."""
        lost = [s for s in self._searches if s.can_roam and judge(s).failure]
        before = [(search.best, search.alternatives) for search in lost]
        yield from zip(*(search.steps(effort="roaming") for search in lost), strict=True)
        for search, earlier in zip(lost, before, strict=True):
            if judge(search).failure:
                search.best, search.alternatives = earlier

    def _fall_back(self, starts: Sequence[Hypotheses]) -> Iterator[object]:
        """Return to its start each failed body that has a fallback. This takes no step."""
        for body, start in zip(self._bodies, starts, strict=True):
            if body.has_fallback and judge(body.search).failure:
                body.search.best, body.search.alternatives = start, start[:0]
        yield from ()
