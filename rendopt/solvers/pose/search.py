"""Narrows many hypotheses of one object's pose down to the best, from coarse renders to fine."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ...scene import rotations
from .freedom import Freedom, Unknowns
from .hypotheses import Hypotheses, uniform_rotations, unit_growths, unit_perturbations
from .normal_equations import damped_step
from .object_model import ObjectModel
from .objective import Evaluation, combined, evaluate
from .options import Level, PoseOptions
from .photo import Photo
from .placement import onto_mask
from .residuals import Comparison

Effort = Literal["usual", "wide", "roaming"]
"""A wide search takes several times the hypotheses. A roaming one ignores the initial position."""

WIDE_FACTOR = 4
"""With a mask, a wide search starts from this many times the hypotheses."""
UNMASKED_FACTOR, UNMASKED_WIDE_FACTOR = 6, 12
"""Without a mask, a usual and a wide search start from these multiples of `local_hypotheses`,
since the position has to be sampled as well as the rotation."""
NARROW_BREADTH, WIDE_BREADTH = 0.5, 2.5
"""Factors on each level's survivors and variants, to match the number of initial hypotheses: for
a search from an initial pose with a mask, and for a wide search."""
WIDE_MIN_SIZE, WIDE_MIN_POINTS = 48, 96
"""The coarsest level of a wide search without a mask. Coarser ones can lead it all into clutter."""
MERGE_SAMPLES = 6
"""Hypotheses that are within this many samples of each other merge, as a level cannot rank them."""
LEADERS = 3
"""So many hypotheses always survive and get variants, as a coarse ranking may be wrong."""
SPINS, GLOBAL_SPINS = (-45, -30, -15, 15, 30, 45), (-135, -90, 90, 135, 180)
"""Angles in degrees about the principal axes, where a nearly symmetric object has false minima.
The second set joins the first when there is no initial rotation."""
ROAMING_MIN_DISTANCE, CENTRE_BEHIND_SURFACE = 2, 0.3
"""In radii: a roaming hypothesis starts at least the first from the camera, so that it can be
framed. Where depth is measured, its centre starts the second behind that surface instead."""
MIN_BASELINE = 1e-6
"""Cameras are at one viewpoint if they are closer than this share of their distance from the
world's origin, as rounding leaves them."""


@dataclass
class Search:
    """The search for one object's pose in the photos that show it."""

    model: ObjectModel
    photos: list[Photo]
    start: Hypotheses
    """The initial pose, as a batch of one."""
    is_global: bool
    """Whether to ignore the initial rotation, and try all rotations. The start's position is
    then used only where no mask gives a better one."""
    options: PoseOptions
    unknowns: Unknowns

    def __post_init__(self) -> None:
        self.masked = [photo for photo in self.photos if photo.has_instance_mask]
        """The photos that have a mask of this object alone."""
        self.freedom = Freedom(self.unknowns, self.model, self.start, _measure_lengths(self.photos))
        self.best = self.start
        """The best hypothesis so far, as a batch of one."""
        self.alternatives = self.start[:0]
        """The distinct hypotheses that fit as well as the best."""
        if self.is_global and self.masked and self.freedom.shifts:
            self.best = self.freedom.confined(self._onto_mask(self.start))

    @property
    def can_roam(self) -> bool:
        """Whether the object may be anywhere in the photos, being free to move and unmasked."""
        return self.freedom.shifts and not self.masked

    def rough_growth(self) -> float:
        """Return the factor on the object's size that its masks suggest, or 1 if they do not.

        It is the median over all rotations. A plain background stands in for a mask.
        """
        masked = self.masked or self._segmented()
        if not (masked and self.freedom.grows):
            return 1.0
        rotated = self._sampled(self.options.local_hypotheses, max_shift=0)
        placed = onto_mask(rotated, self.model, masked, self.options.levels[0], resize=True)
        return float(self.freedom.confined(placed).size.median())

    def steps(self, share: float = 1.0, effort: Effort = "usual") -> Iterator[None]:
        """Run a whole search, and yield after each Gauss-Newton step with `best` up to date.

        Each level takes `share` of its steps, and at least one.
        """
        options = self.options
        wide = effort == "wide"
        hypotheses = self._roaming() if effort == "roaming" else self._initial(wide)
        hypotheses = self.freedom.confined(hypotheses)
        near_start = effort != "roaming" and not self.masked
        proposals = self._segmentation_proposals(share) if near_start else hypotheses[:0]
        # An object of unknown albedo could pass for any plain thing that is proposed.
        trusts_proposals = len(proposals) > 0 and (self.is_global or not self.unknowns.albedo)
        stray_cost = options.stray_cost if near_start and not trusts_proposals else 0.0
        narrow = len(hypotheses) <= 2 * options.local_hypotheses
        breadth = WIDE_BREADTH if wide else NARROW_BREADTH if narrow else 1
        costs = None
        for level in options.levels:
            if wide and not self.masked:
                points = max(level.points, WIDE_MIN_POINTS)
                level = level._replace(size=max(level.size, WIDE_MIN_SIZE), points=points)
            if costs is not None:
                apart = max(options.merge_distance, MERGE_SAMPLES * 2 / level.size)
                kept = max(LEADERS, int(level.kept * breadth))
                hypotheses = hypotheses.distinct(costs, kept, apart)
            if level.variants:
                count = int(level.variants * breadth)
                variants = self.freedom.confined(self._variants(hypotheses, count, level.scatter))
                hypotheses += variants + proposals
            evaluation = self.evaluate(hypotheses, level)
            for _ in range(max(1, int(level.steps * share))):
                hypotheses = self._stepped(hypotheses, evaluation.system, level.damping)
                evaluation = self.evaluate(hypotheses, level)
                costs = evaluation.total_cost() + stray_cost * self._stray_distance(hypotheses)
                self._choose_best(hypotheses, costs)
                yield

    def evaluate(self, hypotheses: Hypotheses, level: Level) -> Evaluation:
        """Render the hypotheses for each photo at one level, and compare them with it."""
        radius, evaluations = self.model.radius, []
        radii = (radius * hypotheses.size[:, None]).float()
        grows, knows_albedo = self.freedom.grows, not self.unknowns.albedo
        for photo in self.photos:
            poses = hypotheses.in_camera(photo.camera, radius)
            render = self.model.render(*poses, level.size, level.points)
            evaluations.append(
                evaluate(Comparison(render, photo, radii), self.options, grows, knows_albedo)
            )
        return combined(evaluations)

    def best_cost(self) -> float:
        """Return the cost of the best hypothesis at the finest level, to compare whole searches."""
        cost = float(self.evaluate(self.best, self.options.levels[-1]).total_cost())
        if self.masked or self.is_global:
            return cost
        return cost + self.options.stray_cost * float(self._stray_distance(self.best))

    def _stepped(self, hypotheses: Hypotheses, system: Tensor, damping: float) -> Hypotheses:
        """Take one Gauss-Newton step. The first photo's camera defines the line of sight."""
        camera = self.photos[0].camera
        centres = hypotheses.in_camera(camera, self.model.radius)[1].to(system)
        basis = self.freedom.basis(hypotheses)
        step = damped_step(system, centres @ camera.R.to(system), damping, self.options, basis)
        moved = hypotheses.moved(step[:, :3], step[:, 3:6])
        return self.freedom.confined(moved.grown(step[:, 6]) if self.freedom.grows else moved)

    def _stray_distance(self, hypotheses: Hypotheses) -> Tensor:
        """Return the (B,) distances beyond `start_shift` and `start_growth`, in radii."""
        distance: Tensor = (hypotheses.centre - self.start.centre).norm(dim=1).float()
        growth = (hypotheses.size / self.start.size).log().abs().float()
        options = self.options
        return (distance - options.start_shift).relu() + (growth - options.start_growth).relu()

    def _choose_best(self, hypotheses: Hypotheses, costs: Tensor) -> None:
        """Of the hypotheses that tie for the lowest cost, prefer the nearest to an initial pose."""
        options = self.options
        low = costs <= costs.min() + options.tie_cost
        count = options.max_alternatives + 1
        tied = hypotheses[low].distinct(costs[low], count, options.merge_distance)
        best = 0 if self._tries_all_rotations else int(tied.distances(self.start)[:, 0].argmin())
        self.best = tied[[best]]
        self.alternatives = tied[:best] + tied[best + 1 :]

    @property
    def _tries_all_rotations(self) -> bool:
        return self.is_global and self.freedom.turns

    def _count(self, full: int) -> int:
        """Return how many hypotheses to take where a search of the whole pose takes `full`."""
        is_whole = self.freedom.turns and self.freedom.shifts
        return full if is_whole else max(1, int(full * self.options.partial_share))

    def _initial(self, wide: bool) -> Hypotheses:
        """Return the hypotheses that start a usual or a wide search."""
        options, everywhere = self.options, self._tries_all_rotations
        count = options.global_hypotheses if everywhere else self._count(options.local_hypotheses)
        if not self.masked:
            factor = UNMASKED_WIDE_FACTOR if wide else UNMASKED_FACTOR
            return self._sampled(count if everywhere else count * factor, options.start_shift)
        sampled = self._sampled(count * WIDE_FACTOR if wide else count, max_shift=0)
        if not self.freedom.shifts:
            return sampled
        placed = self._onto_mask(sampled)
        if not self.freedom.turns:  # These would all be alike, and the mask's centroid may be off.
            placed = self._perturbed(placed, 0, options.start_shift, 0)
            return placed if self.is_global else self.start + placed
        # Occlusion moves a mask's centroid, so some also stay at the initial position.
        return placed if self.is_global else sampled[: len(sampled) // 2] + placed

    def _sampled(self, count: int, max_shift: float) -> Hypotheses:
        """Return perturbations of the start or, in a global search, all rotations at its centre."""
        copies, options = self.start[[0] * count], self.options
        if self._tries_all_rotations:
            rotated = replace(copies, rotation=uniform_rotations(count).to(copies.centre))
            return self._perturbed(rotated, 0, 0, options.start_growth)
        return self._perturbed(copies, options.start_angle, max_shift, options.start_growth)

    def _perturbed(
        self, hypotheses: Hypotheses, angle: float, shift: float, growth: float, skip: int = 0
    ) -> Hypotheses:
        """Turn, shift and grow each hypothesis by up to so much, in the ways that are free.

        The first perturbation is zero, and a `skip` of 1 leaves that one out.
        """
        count, like = len(hypotheses) + skip, hypotheses.centre
        if self.freedom.grows:
            hypotheses = hypotheses.grown(growth * unit_growths(count, like)[skip:])
        if not (angle or shift):
            return hypotheses
        turns, shifts = (each[skip:] for each in unit_perturbations(count, like))
        return hypotheses.moved((angle if self.freedom.turns else 0) * turns, shift * shifts)

    def _roaming(self) -> Hypotheses:
        """Return hypotheses all over a photo, at the measured depth or else at the start's."""
        count, radius = self._count(self.options.roaming_hypotheses), self.model.radius
        photo = next((p for p in self.photos if p.depth_map is not None), self.photos[0])
        camera = photo.camera
        corner = self.start.centre.new_tensor([camera.width - 1, camera.height - 1])
        pixels = (torch.quasirandom.SobolEngine(2).draw(count).to(corner) * corner).float()
        sampled = self._sampled(count, max_shift=0)
        depth = self.start.in_camera(camera, radius)[1].norm().clamp_min(ROAMING_MIN_DISTANCE)
        if photo.depth_map is not None:
            surface, measured = photo.depth_map.depth(pixels)
            depth = torch.where(
                measured, surface / radius / sampled.size.float() + CENTRE_BEHIND_SURFACE, depth
            )
        centres = camera.rays(pixels).nan_to_num(0) * depth[..., None]
        return sampled.centred_at(centres, camera, radius)

    def _variants(self, ranked: Hypotheses, count: int, scatter: float) -> Hypotheses:
        """Return `count` perturbed leaders, and the best spun about each of its principal axes."""
        leaders = ranked[torch.arange(count) % min(LEADERS, len(ranked))]
        scattered = self._perturbed(leaders, scatter, scatter, scatter / 2, skip=1)
        if not self.freedom.turns:
            return scattered
        like = ranked.centre
        angles = like.new_tensor(SPINS + GLOBAL_SPINS if self.is_global else SPINS).deg2rad()
        centroid, axes = (ranked.rotation[0] @ v.to(like).t() for v in self.model.principal_axes)
        spins = (angles[:, None, None] * axes.T).flatten(0, 1)
        about_centroid = centroid - rotations.from_vector(spins) @ centroid
        return scattered + ranked[[0] * len(spins)].moved(spins, about_centroid)

    def _segmentation_proposals(self, share: float) -> Hypotheses:
        """Return the results of a coarse search on masks guessed from plain backgrounds, if any."""
        segmented = self._segmented()
        if not segmented:
            return self.start[:0]
        coarse = replace(self.options, levels=self.options.levels[: self.options.coarse_levels])
        search = Search(self.model, segmented, self.start, self.is_global, coarse, self.unknowns)
        for _ in search.steps(share):
            pass
        return search.best + search.alternatives

    def _segmented(self) -> list[Photo]:
        return list(filter(None, (photo.segmented() for photo in self.photos)))

    def _onto_mask(self, hypotheses: Hypotheses) -> Hypotheses:
        level = self.options.levels[0]
        return onto_mask(hypotheses, self.model, self.masked, level, resize=self.freedom.grows)


def _measure_lengths(photos: list[Photo]) -> bool:
    """Whether some photo has depth, or the photos have more than one viewpoint."""
    eyes = torch.stack([photo.eye for photo in photos])
    has_baseline = bool((eyes - eyes[0]).norm() > MIN_BASELINE * eyes.norm())
    return has_baseline or any(photo.depth_map is not None for photo in photos)
