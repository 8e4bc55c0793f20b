"""Narrows many hypotheses of one object's pose down to the best, from coarse renders to fine."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...scene import rotations
from .hypotheses import Hypotheses, uniform_rotations, unit_perturbations
from .normal_equations import damped_step
from .object_model import ObjectModel
from .objective import Evaluation, combined, evaluate
from .options import Level, PoseOptions
from .photo import Photo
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
TYPICAL_AREA, MIN_DISTANCE = 1.5, 1.5
"""A first guess at the distance assumes a silhouette of this many square radii, half that of the
bounding sphere. It is at least this many radii, which keeps the camera outside the object."""
VISIBLE_SHARES = (1.0, 0.7)
"""Hypotheses take turns to assume that the mask is the whole silhouette, or that 30% is hidden."""
MIN_DEPTH_POINTS = 10
"""The median depth over the mask is trusted if more of its points than this are measured."""


@dataclass
class Search:
    """The search for one object's pose in the photos that show it."""

    model: ObjectModel
    photos: list[Photo]
    start: Hypotheses
    """The initial pose, as a batch of one."""
    is_global: bool
    """Whether to ignore the initial rotation, and try all rotations."""
    options: PoseOptions

    def __post_init__(self) -> None:
        self.masked = [photo for photo in self.photos if photo.has_instance_mask]
        """The photos that have a mask of this object alone."""
        self.best = self._onto_mask(self.start) if self.is_global and self.masked else self.start
        """The best hypothesis so far, as a batch of one."""
        self.alternatives = self.start[:0]
        """The distinct hypotheses that fit as well as the best."""

    def steps(self, share: float = 1.0, effort: Effort = "usual") -> Iterator[None]:
        """Run a whole search, and yield after each Gauss-Newton step with `best` up to date.

        Each level takes `share` of its steps, and at least one.
        """
        options = self.options
        wide = effort == "wide"
        hypotheses = self._roaming() if effort == "roaming" else self._initial(wide)
        near_start = effort != "roaming" and not self.masked
        proposals = self._segmentation_proposals(share) if near_start else hypotheses[:0]
        stray_cost = options.stray_cost if near_start and not proposals else 0.0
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
                hypotheses += self._variants(hypotheses, count, level.scatter) + proposals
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
        for photo in self.photos:
            poses = hypotheses.in_camera(photo.camera, radius)
            render = self.model.render(*poses, level.size, level.points)
            evaluations.append(evaluate(Comparison(render, photo, radius), self.options))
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
        step = damped_step(system, centres @ camera.R.to(system), damping, self.options)
        return hypotheses.moved(step[:, :3], step[:, 3:])

    def _stray_distance(self, hypotheses: Hypotheses) -> Tensor:
        """Return the (B,) distances beyond `start_shift` from the initial position, in radii."""
        distance = (hypotheses.centre - self.start.centre).norm(dim=1).float()
        return torch.relu(distance - self.options.start_shift)

    def _choose_best(self, hypotheses: Hypotheses, costs: Tensor) -> None:
        """Of the hypotheses that tie for the lowest cost, prefer the nearest to an initial pose."""
        options = self.options
        low = costs <= costs.min() + options.tie_cost
        count = options.max_alternatives + 1
        tied = hypotheses[low].distinct(costs[low], count, options.merge_distance)
        best = 0 if self.is_global else int(tied.distances(self.start)[:, 0].argmin())
        self.best = tied[[best]]
        self.alternatives = tied[:best] + tied[best + 1 :]

    def _initial(self, wide: bool) -> Hypotheses:
        """Return the hypotheses that start a usual or a wide search."""
        options = self.options
        count = options.global_hypotheses if self.is_global else options.local_hypotheses
        if not self.masked:
            factor = UNMASKED_WIDE_FACTOR if wide else UNMASKED_FACTOR
            return self._sampled(count if self.is_global else count * factor, options.start_shift)
        sampled = self._sampled(count * WIDE_FACTOR if wide else count, max_shift=0)
        placed = self._onto_mask(sampled)
        # Occlusion moves a mask's centroid, so some also stay at the initial position.
        return placed if self.is_global else sampled[: len(sampled) // 2] + placed

    def _sampled(self, count: int, max_shift: float) -> Hypotheses:
        """Return perturbations of the start or, in a global search, all rotations at its centre."""
        centre = self.start.centre
        if self.is_global:
            return Hypotheses(uniform_rotations(count).to(centre), centre.expand(count, 3))
        turns, shifts = unit_perturbations(count, centre)
        return self.start[[0] * count].moved(self.options.start_angle * turns, max_shift * shifts)

    def _roaming(self) -> Hypotheses:
        """Return hypotheses all over a photo, at the measured depth or else at the start's."""
        count, radius = self.options.roaming_hypotheses, self.model.radius
        photo = next((p for p in self.photos if p.depth_map is not None), self.photos[0])
        camera = photo.camera
        corner = self.start.centre.new_tensor([camera.width - 1, camera.height - 1])
        pixels = (torch.quasirandom.SobolEngine(2).draw(count).to(corner) * corner).float()
        depth = self.start.in_camera(camera, radius)[1].norm().clamp_min(ROAMING_MIN_DISTANCE)
        if photo.depth_map is not None:
            surface, measured = photo.depth_map.depth(pixels)
            depth = torch.where(measured, surface / radius + CENTRE_BEHIND_SURFACE, depth)
        centres = camera.rays(pixels).nan_to_num(0) * depth[..., None]
        return self._sampled(count, max_shift=0).centred_at(centres, camera, radius)

    def _variants(self, ranked: Hypotheses, count: int, scatter: float) -> Hypotheses:
        """Return `count` perturbed leaders, and the best spun about each of its principal axes."""
        turns, shifts = (scatter * p[1:] for p in unit_perturbations(count + 1, ranked.centre))
        scattered = ranked[torch.arange(count) % min(LEADERS, len(ranked))].moved(turns, shifts)
        angles = turns.new_tensor(SPINS + GLOBAL_SPINS if self.is_global else SPINS).deg2rad()
        centroid, axes = (ranked.rotation[0] @ v.to(turns).t() for v in self.model.principal_axes)
        spins = (angles[:, None, None] * axes.T).flatten(0, 1)
        about_centroid = centroid - rotations.from_vector(spins) @ centroid
        return scattered + ranked[[0] * len(spins)].moved(spins, about_centroid)

    def _segmentation_proposals(self, share: float) -> Hypotheses:
        """Return the results of a coarse search on masks guessed from plain backgrounds, if any."""
        segmented = list(filter(None, (photo.segmented() for photo in self.photos)))
        if not segmented:
            return self.start[:0]
        coarse = replace(self.options, levels=self.options.levels[: self.options.coarse_levels])
        search = Search(self.model, segmented, self.start, self.is_global, coarse)
        for _ in search.steps(share):
            pass
        return search.best + search.alternatives

    def _onto_mask(self, hypotheses: Hypotheses) -> Hypotheses:
        """Move each hypothesis onto the centroid of the largest mask, keeping its rotation.

        Its distance is the median measured depth, or else that at which the areas are equal.
        """
        photo = max(self.masked, key=lambda photo: photo.mask_area)
        camera, pixels, rays = photo.camera, photo.mask_pixels, photo.mask_rays.nan_to_num(0)
        radius, count = self.model.radius, len(hypotheses)
        direction = normalize(rays.mean(0), dim=0)
        # The determinant of the unit rays through three corners of a pixel is its solid angle.
        corners = camera.rays(pixels.mean(0) + pixels.new_tensor([[0, 0], [1, 0], [0, 1]]))
        solid_angle = photo.mask_area * float(normalize(corners).det().abs().nan_to_num(1e-6))
        guess = max(MIN_DISTANCE, math.sqrt(TYPICAL_AREA / solid_angle))
        centre = (direction * guess).expand(count, 3)
        level = self.options.levels[0]
        rotation = hypotheses.in_camera(camera, radius)[0]
        render = self.model.render(rotation, centre, level.size, level.points)
        surface = render.position.mean(1)
        visible = surface.new_tensor(VISIBLE_SHARES).repeat(count)[:count]
        # An empty or degenerate render may change the guess at most tenfold.
        ratio = (render.solid_angle * visible / solid_angle).sqrt().clamp(0.1, 10)
        distance = surface.norm(dim=1) * ratio
        if photo.depth_map is not None:
            depth, measured = photo.depth_map.depth(pixels)
            if measured.sum() > MIN_DEPTH_POINTS:
                distance = (depth * rays.norm(dim=1))[measured].median().expand(count) / radius
        centres = centre + direction * distance[:, None] - surface
        return hypotheses.centred_at(centres, camera, radius)
