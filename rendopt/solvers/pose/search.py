"""Narrows many guesses at one object's pose down to the best, on ever larger frames."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...scene import rotations
from .hypotheses import Guesses, all_round, in_balls
from .object_model import Sitter
from .photo import Photo, where_measured
from .residuals import Judge, Verdict


class Round(NamedTuple):
    side: int
    """Of the frame in which each guess is rendered."""
    points: int
    kept: int
    """How many guesses of the round before go on."""
    variants: int
    scatter: float
    """How many variants of the best three join them, and how far they are turned and shifted."""
    steps: int
    damping: float


ROUNDS = (
    Round(24, 64, 0, 0, 0.0, 5, 0.02),
    Round(32, 128, 200, 0, 0.0, 5, 0.01),
    Round(48, 192, 40, 48, 0.3, 6, 0.003),
    Round(72, 384, 12, 24, 0.15, 6, 0.001),
    Round(144, 1024, 6, 0, 0.0, 5, 0.0005),
    Round(320, 3072, 4, 0, 0.0, 4, 0.0005),
)
"""From a start and with a mask, each round takes half as many guesses."""

Effort = Literal["usual", "wide", "roaming"]
"""A wide search takes several times the guesses. A roaming one disregards where the start is."""

WIDER = 4
ROTATIONS = 1000
ROAMERS = 3000
"""Guesses all over a frame, for an object without a mask that is not found near its start."""
NEARBY = 64
"""Guesses round a start, for each way of placing them."""
TURN, SHIFT = math.radians(50), 0.5
"""How far they lie from it."""
STRAY = 0.15
"""Without a mask, the cost of each radius beyond that."""
LONGEST_TURN, LONGEST_SHIFT = 0.35, 0.4
SPINS, WIDE_SPINS = [-45, -30, -15, 15, 30, 45], [-135, -90, 90, 135, 180]
GAP = 0.15
"""Guesses that are closer than this are the same."""
MOST_RIVALS = 7
TIE = 0.02
"""A cost within this of the best is as good."""


class Search:
    def __init__(
        self, sitter: Sitter, photos: Sequence[Photo], start: Guesses, anywhere: bool
    ) -> None:
        """With `anywhere`, the start's rotation is not used."""
        self.sitter, self.photos, self.start, self.anywhere = sitter, photos, start, anywhere
        self.masked = [photo for photo in photos if photo.own_mask]
        self.best, self.rivals = start, start[:0]
        """The best pose so far and, at the end, the distinct ones that fit as well."""
        if anywhere and self.masked:
            self.best = self._onto_mask(start)

    def begin_again(self) -> None:
        self.start, self.anywhere = self.best, False

    def steps(
        self, share: float = 1.0, effort: Effort = "usual", rounds: Sequence[Round] = ROUNDS
    ) -> Iterator[None]:
        """Take a Gauss-Newton step at a time. With a `share` below 1, each round takes fewer."""
        roam, wide = effort == "roaming", effort == "wide"
        guesses = self._roaming_guesses() if roam else self._first_guesses(WIDER if wide else 1)
        hints = self._on_plain_background(share) if not self.masked and not roam else guesses[:0]
        tied = 0.0 if roam or self.masked or len(hints) else STRAY
        breadth = 2.5 if wide else 0.5 if len(guesses) <= 2 * NEARBY else 1
        if wide and not self.masked:  # The coarsest frames can lead every guess into the clutter.
            rounds = [
                plan._replace(side=max(plan.side, 48), points=max(plan.points, 96))
                for plan in rounds
            ]
        costs = None
        for plan in rounds:
            if costs is not None:
                gap = max(GAP, 12 / plan.side)
                guesses = guesses[guesses.distinct(costs, max(3, int(plan.kept * breadth)), gap)]
            if plan.variants:
                guesses += (
                    self._variants(guesses, int(plan.variants * breadth), plan.scatter) + hints
                )
            verdict = self.judge(guesses, plan)
            for _ in range(max(1, int(plan.steps * share))):
                guesses = self._stepped(guesses, verdict, plan.damping)
                costs = total(verdict := self.judge(guesses, plan)) + tied * self._strayed(guesses)
                self._choose(guesses, costs)
                yield

    def cost(self) -> float:
        """Of the best pose."""
        strayed = 0.0 if self.masked or self.anywhere else STRAY * float(self._strayed(self.best))
        return float(total(self.judge(self.best, ROUNDS[-1]))) + strayed

    def judge(self, guesses: Guesses, plan: Round) -> Verdict:
        """Over all photos, with the equations in the world's axes."""
        verdicts, system = [], []
        for photo in self.photos:
            poses = guesses.seen_by(photo.camera, self.sitter.radius)
            sight = self.sitter.look(*poses, plan.side, plan.points)
            verdicts.append(own := Judge(sight, photo, self.sitter.radius).judge())
            turn = photo.camera.R.to(guesses.centre)
            axes = torch.block_diag(turn, turn, turn.new_ones(1, 1))
            system.append(axes.T @ torch.as_tensor(own.system).to(axes) @ axes)
        return Verdict(
            _means([own.costs for own in verdicts]),
            _means([own.errors for own in verdicts]),
            _means([own.matched for own in verdicts]),
            torch.stack(system).sum(0),
        )

    def _variants(self, guesses: Guesses, count: int, scatter: float) -> Guesses:
        """Of the best three at random, and of the best about its own axes, as if it were round."""
        turns, shifts = (scatter * own[1:].to(guesses.centre) for own in in_balls(count + 1))
        scattered = guesses[torch.arange(count) % min(3, len(guesses))].moved(turns, shifts)
        angles = turns.new_tensor(SPINS + WIDE_SPINS * self.anywhere).deg2rad()
        middle, axes = (guesses.rotation[0] @ own.to(turns).t() for own in self.sitter.axes)
        spins = (angles[:, None, None] * axes.T).flatten(0, 1)
        spun = guesses[[0] * len(spins)].moved(
            spins, middle - rotations.from_vector(spins) @ middle
        )
        return scattered + spun

    def _on_plain_background(self, share: float) -> Guesses:
        """Where the object is if all that stands out is the object, though it may be a shadow."""
        if not (
            rough := list(filter(None, (own.against_plain_background() for own in self.photos)))
        ):
            return self.start[:0]
        search = Search(self.sitter, rough, self.start, self.anywhere)
        for _ in search.steps(share, rounds=ROUNDS[:4]):
            pass
        return search.best + search.rivals

    def _strayed(self, guesses: Guesses) -> Tensor:
        """With no mask to say where the object is, its start has to."""
        away = (guesses.centre - self.start.centre).norm(dim=1).float()
        return torch.relu(away - SHIFT)

    def _choose(self, guesses: Guesses, costs: Tensor) -> None:
        near = costs <= costs.min() + TIE
        tied = guesses[near][guesses[near].distinct(costs[near], MOST_RIVALS + 1, GAP)]
        first = 0 if self.anywhere else int(tied.apart(self.start)[:, 0].argmin())
        self.best = tied[[first]]
        self.rivals = tied[[row for row in range(len(tied)) if row != first]]

    def _stepped(self, guesses: Guesses, verdict: Verdict, damping: float) -> Guesses:
        system = torch.as_tensor(verdict.system)
        matrix, pull = system[:, :6, :6], system[:, :6, 6:]
        # A picture hardly changes as an object comes nearer, so a step that way counts for less.
        camera = self.photos[0].camera
        away = guesses.seen_by(camera, self.sitter.radius)[1].to(matrix) @ camera.R.to(matrix)
        along = normalize(away)[:, :, None] * normalize(away)[:, None]
        metric = torch.eye(6).to(matrix).repeat(len(guesses), 1, 1)
        metric[:, 3:, 3:] -= along * (1 - 1 / away.square().sum(1).clamp_min(1))[:, None, None]
        size = matrix.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
        step = -torch.linalg.solve_ex(matrix + (damping * size + 1e-9) * metric, pull)[0]
        step = step.nan_to_num(0, 0, 0)
        turn = step[:, :3, 0].norm(dim=1) / LONGEST_TURN
        shift = (step[:, 3:].mT @ metric[:, 3:, 3:] @ step[:, 3:]).flatten().sqrt() / LONGEST_SHIFT
        step = step[..., 0] / turn.maximum(shift).clamp_min(1)[:, None]
        return guesses.moved(step[:, :3], step[:, 3:])

    def _first_guesses(self, times: int) -> Guesses:
        like = self.start.centre
        if self.anywhere:
            count = ROTATIONS * (times if self.masked else 1)
            guesses = Guesses(all_round(count).to(like), like.expand(count, 3))
        else:
            count = NEARBY * (times if self.masked else 6 * min(times, 2))
            turns, shifts = (points.to(like) for points in in_balls(count))
            guesses = self.start[[0] * count].moved(
                TURN * turns, SHIFT * shifts * (not self.masked)
            )
        if not self.masked:
            return guesses
        placed = self._onto_mask(guesses)
        return placed if self.anywhere else guesses[: count // 2] + placed

    def _roaming_guesses(self) -> Guesses:
        """All over the frame."""
        like, photo, radius = self.start.centre, self.photos[0], self.sitter.radius
        photo = next((own for own in self.photos if own.depth is not None), photo)
        count = ROAMERS
        turns, places = (points.to(like) for points in in_balls(count))
        guesses = self.start[[0] * count].moved(TURN * turns, 0 * places)
        if self.anywhere:
            guesses = Guesses(all_round(count).to(like), guesses.centre)
        camera = photo.camera
        frame = like.new_tensor([camera.width - 1, camera.height - 1])
        pixels = (torch.quasirandom.SobolEngine(2).draw(count).to(like) * frame).float()
        depth = self.start.seen_by(camera, radius)[1].norm().clamp_min(2).expand(count)
        if photo.depth is not None:
            found, measured = where_measured(photo.depth(pixels))
            depth = torch.where(measured, found / radius + 0.3, depth)
        centres = camera.rays(pixels).nan_to_num(0) * depth[:, None]
        return guesses.at(centres, camera, radius)

    def _onto_mask(self, guesses: Guesses) -> Guesses:
        """Move each guess to the mask's centroid, at the distance that its area or depth gives."""
        photo = max(self.masked, key=lambda own: own.mask_pixels[1])
        camera, radius = photo.camera, self.sitter.radius
        pixels, area = photo.mask_pixels
        rays = photo.mask_rays.nan_to_num(0)
        middle = normalize(rays.mean(0), dim=0)
        beside = camera.rays(pixels.mean(0) + pixels.new_tensor([[0, 0], [1, 0], [0, 1]]))
        solid = area * float(normalize(beside).det().abs().nan_to_num(1e-6))
        rotation = guesses.seen_by(camera, radius)[0]
        centre = (middle * max(1.5, math.sqrt(1.5 / solid))).expand(len(guesses), 3)
        sight = self.sitter.look(rotation, centre, ROUNDS[0].side, ROUNDS[0].points)
        front = sight.position.mean(1)
        shown = front.new_tensor([1.0, 0.7]).repeat(len(guesses))[: len(guesses)]
        distance = front.norm(dim=1) * (sight.area * shown / solid).sqrt().clamp(0.1, 10)
        if photo.depth is not None:
            depth, measured = where_measured(photo.depth(pixels))
            if measured.sum() > 10:
                distance = (depth * rays.norm(dim=1))[measured].median().expand_as(
                    distance
                ) / radius
        return guesses.at(centre + middle * distance[:, None] - front, camera, radius)


def _means(tables: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Each cue's mean over the photos that have it."""
    cues = dict.fromkeys(cue for table in tables for cue in table)
    return {cue: torch.stack([t[cue] for t in tables if cue in t]).mean(0) for cue in cues}


def total(verdict: Verdict) -> Tensor:
    return torch.stack(list(verdict.costs.values())).sum(0).nan_to_num(math.inf)
