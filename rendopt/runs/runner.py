"""Takes a job through its frames and their phases as one fit, which can go on from any step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..errors import FitError, InputError, within_memory
from ..objectives.objective import Goal
from ..optim.loop import Descent
from ..optim.records import Observer, Outcome, Step
from ..optim.schedule import Schedule
from ..solvers.pose.solver import Aligner, Finding
from . import snapshots
from .dataset import Footage
from .job import Job
from .objectives import build_goals
from .stages import Phase, descending, phases
from .verdicts import frame_record, judged

BROKEN = ("failed", "interrupted")


@dataclass
class Place:
    """Where a fit is at the start of a phase. It is all plain data and tensors."""

    frame: int = 0
    phase: int = 0
    steps: int = 0
    stages: int = 0
    seconds: float = 0.0
    aligning_steps: int = 0
    first_loss: float | None = None
    frame_seconds: float = 0.0
    scene: Any = None
    """As it is now."""
    found: Any = None
    """As the last frame that was not lost left it."""
    records: list[dict[str, Any]] = field(default_factory=list)
    """Of the frames that are done."""


class Course:
    def __init__(self, job: Job, saved: dict[str, Any] | None = None) -> None:
        self.job, self._saved = job, saved
        self.place = Place(**saved["place"]) if saved else Place()
        self.reported = saved["reported"] if saved else 0
        """The number of the step that observers see next."""
        self.observers: Sequence[Observer] = ()
        self.entered: Callable[[Footage], None] = lambda _: None
        """Called when a frame's cameras are in the job's scene."""
        self.left: Callable[[Footage], None] = lambda _: None
        """Called when its result is."""
        self.paused: Callable[[Callable[[], dict[str, Any]]], None] = lambda _: None
        """Called between steps, with a function that gives what `saved` takes."""
        self._phases = 1

    def run(self) -> Outcome:
        job, place = self.job, self.place
        written = snapshots.take(job)
        with torch.random.fork_rng(devices=[job.scene.device] * (job.scene.device.type == "cuda")):
            _seed(job.experiment.config.seed, job.scene.device)
            if self._saved:
                snapshots.put_back(job, place.scene)
            place.found = place.found or written
            while True:
                outcome = self._frame(job.frames[place.frame])
                if outcome.status in BROKEN or place.frame + 1 == len(job.frames):
                    break
                job.frames[place.frame].forget()
                place.frame, place.phase, place.frame_seconds = place.frame + 1, 0, place.seconds
                if outcome.status != "stuck" and self._tracks:
                    place.found = snapshots.take(job)
                snapshots.put_back(job, place.found)
        for parameter in job.parameters.values():
            parameter.leaf.requires_grad_(True)
        first = math.nan if place.first_loss is None else place.first_loss
        outcome = replace(outcome, steps=place.steps, seconds=place.seconds, first_loss=first)
        lost = [record for record in place.records if record["status"] == "stuck"]
        if lost and len(job.frames) > 1 and outcome.status not in BROKEN:
            message = (
                f"{len(lost)} of {len(job.frames)} frames are lost; in frame {lost[0]['frame']}"
            )
            return replace(outcome, status="stuck", message=f"{message}, {lost[0]['message']}")
        return outcome

    @property
    def _tracks(self) -> bool:
        if (track := self.job.experiment.config.track) is not None:
            return track
        return not (self.job.searched and self.job.frames[0].shots[0].view.bop_ids)

    def _frame(self, footage: Footage) -> Outcome:
        job, place, findings = self.job, self.place, dict[str, Finding]()
        job.scene = job.scene.seen_by(footage.cameras)
        outcome = Outcome("failed", 0, 0.0, math.nan, math.nan)
        try:
            with within_memory():
                goals = job.goals and (
                    build_goals(job.experiment, footage) if place.frame else job.goals
                )
                self.entered(footage)
                anew = (
                    not (place.records and self._tracks) or place.records[-1]["status"] == "stuck"
                )
                makers = phases(job, footage, goals, job.searched if anew else ())
                self._phases = len(makers)
                if place.first_loss is None and len(makers) > 1:
                    place.first_loss = self._first_loss(goals[-1])
                while place.phase < len(makers):
                    phase, outcome = self._phase(makers[place.phase])
                    if outcome.status in BROKEN:
                        break
                if isinstance(phase.stepper, Aligner) and outcome.status not in BROKEN:
                    findings = phase.stepper.findings()
                    outcome = replace(
                        outcome, status="finished" if phase.stepper.hurried else "converged"
                    )
                outcome = judged(job, goals, findings, outcome)
                record = frame_record(job, footage, findings, outcome)
                self.left(footage)
        except KeyboardInterrupt:
            message = f"interrupted at step {place.steps}"
            return replace(outcome, status="interrupted", message=message)
        except (FitError, InputError) as error:
            if isinstance(error, InputError) and not place.frame:
                raise
            return replace(outcome, status="failed", message=str(error))
        place.records.append(record | {"seconds": place.seconds - place.frame_seconds})
        return outcome

    def _first_loss(self, goal: Goal) -> float:
        """By the last stage's losses too, so that it compares with the final one."""
        phase = descending(self.job, goal, 0, coarse_to_fine=False)
        outcome = Descent(phase.stages, phase.stepper, Schedule(0, False)).run()
        if outcome.status == "interrupted":
            raise KeyboardInterrupt
        return outcome.first_loss

    def _phase(self, make: Callable[[int], Phase]) -> tuple[Phase, Outcome]:
        place, saved, self._saved = self.place, self._saved, None
        place.scene = snapshots.take(self.job)
        phase, device = make(place.aligning_steps), self.job.scene.device
        descent = Descent(phase.stages, phase.stepper, phase.schedule, [self])

        def state() -> dict[str, Any]:
            return {
                "place": vars(place) | {"records": list(place.records)},
                "reported": self.reported,
                "random": _random_state(device),
                "descent": descent.state() if descent.index else None,
            }

        if saved:
            _set_random_state(saved["random"], device)
            if saved["descent"]:
                descent.load(saved["descent"])
        else:
            self.paused(state)
        if not isinstance(phase.stepper, Aligner):
            descent.pause = lambda: self.paused(state)
        outcome = descent.run()
        if outcome.status in BROKEN and place.steps:
            at = f"step {outcome.steps}", f"step {place.steps + outcome.steps}"
            outcome = replace(outcome, message=outcome.message.replace(*at, 1))
        if place.first_loss is None:
            place.first_loss = outcome.first_loss
        if isinstance(phase.stepper, Aligner):
            place.aligning_steps = outcome.steps
        place.phase, place.stages = place.phase + 1, place.stages + len(phase.stages)
        place.steps, place.seconds = place.steps + outcome.steps, place.seconds + outcome.seconds
        return phase, outcome

    def observe(self, step: Step) -> None:
        """Show observers a phase's step as part of the whole fit."""
        place = self.place
        if place.steps + step.index < self.reported:
            return
        done = place.frame + (place.phase + step.progress) / self._phases
        whole = Step(
            place.steps + step.index,
            place.stages + step.stage,
            done / len(self.job.frames),
            place.seconds + step.seconds,
            step.loss,
            step.terms,
        )
        self.reported = whole.index + 1
        for observer in self.observers:
            observer.observe(whole)


def _generators(device: torch.device) -> list[torch.Generator]:
    own = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *own]


def _seed(seed: int, device: torch.device) -> None:
    for generator in _generators(device):
        generator.manual_seed(seed)


def _random_state(device: torch.device) -> list[torch.Tensor]:
    return [generator.get_state() for generator in _generators(device)]


def _set_random_state(states: list[torch.Tensor], device: torch.device) -> None:
    for generator, state in zip(_generators(device), states, strict=False):
        generator.set_state(state.cpu())
