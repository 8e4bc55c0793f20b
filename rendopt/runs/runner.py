"""Takes a job through its frames and their stages as one fit, which can go on from any step."""

import math
from contextlib import suppress
from dataclasses import replace

import torch

from ..errors import FitError, InputError, within_memory
from ..objectives.objective import Objective
from ..optim.records import CUT_SHORT, Outcome, Step
from ..solvers.protocol import Solution, Solver
from .checkpoints import Checkpoint
from .job import Job
from .objectives import build_objectives
from .recorder import Recorder
from .records import frame_record
from .stages import descent_solver, next_solver, stage_count
from .verdicts import judged


class Runner:
    """Runs a solver for each stage of each frame, and numbers their steps as those of one fit.

    Args:
        position: Where to start. The runner keeps it up to date, as of the start of each stage.
    """

    def __init__(self, job: Job, recorder: Recorder, position: Checkpoint) -> None:
        self._job = job
        self._recorder = recorder
        self._position = position
        device = job.scene.device
        self._gpus = [device.index] if device.type == "cuda" else []
        self._generators = [torch.default_generator]
        self._generators += [torch.cuda.default_generators[index] for index in self._gpus]

    def run(self) -> Outcome:
        """Fit every frame that is left. torch's random state is afterwards as it was before."""
        job, position = self._job, self._position
        position.frame_start = position.frame_start or job.snapshot()
        job.restore(position.stage_start)
        with torch.random.fork_rng(devices=self._gpus):
            for generator in self._generators:
                generator.manual_seed(job.experiment.config.seed)
            outcome = self._fit_frame()
            while outcome.status not in CUT_SHORT and position.frame + 1 < len(job.frames):
                job.frames[position.frame].forget()
                position.frame += 1
                position.stage_steps = ()
                position.frame_start_seconds = position.seconds
                if outcome.status != "stuck" and job.tracks:
                    position.frame_start = job.snapshot()
                job.restore(position.frame_start)
                outcome = self._fit_frame()
        job.unfreeze_only(job.parameters)
        first = math.nan if position.first_loss is None else position.first_loss
        outcome = replace(outcome, steps=position.steps, seconds=position.seconds, first_loss=first)
        lost = [record for record in position.frames if record["status"] == "stuck"]
        if lost and len(job.frames) > 1 and outcome.status not in CUT_SHORT:
            count = f"{len(lost)} of {len(job.frames)} frames are lost"
            message = f"{count}; in frame {lost[0]['frame']}, {lost[0]['message']}"
            return replace(outcome, status="stuck", message=message)
        return outcome

    def _fit_frame(self) -> Outcome:
        job, position = self._job, self._position
        dataset, objectives = job.frames[position.frame], job.objectives
        job.scene = job.scene.with_cameras(dataset.cameras)
        has_track = job.tracks and position.frames and position.frames[-1]["status"] != "stuck"
        searched = () if has_track else job.searched
        outcome = Outcome("failed", 0, 0.0, math.nan, math.nan)
        try:
            with within_memory():
                if objectives and position.frame:
                    objectives = build_objectives(job.experiment, dataset)
                self._recorder.begin_frame(dataset)
                if position.first_loss is None and stage_count(job) > 1:
                    position.first_loss = self._loss_at_start(objectives[-1])
                while len(position.stage_steps) < stage_count(job):
                    position.stage_start = job.snapshot()
                    solver = next_solver(job, dataset, objectives, searched, position.stage_steps)
                    solution = self._run_stage(solver)
                    outcome = solution.outcome
                    if outcome.status in CUT_SHORT:
                        break
                outcome, verdicts = judged(job, dataset, objectives, solution)
                record = frame_record(job, dataset, solution, outcome, verdicts)
                self._recorder.end_frame(dataset)
        except KeyboardInterrupt as error:
            return outcome.cut_short(error, position.steps)
        except (FitError, InputError) as error:
            if isinstance(error, InputError) and not position.frame:
                raise
            return replace(outcome, status="failed", message=str(error))
        position.frames += (record | {"seconds": position.seconds - position.frame_start_seconds},)
        return outcome

    def _loss_at_start(self, objective: Objective) -> float:
        """The loss by the last stage's objective, with which the final loss can be compared."""
        solver = descent_solver(self._job, objective, steps=0, coarse_to_fine=False)
        with suppress(FitError), within_memory():
            list(solver.run())
        return solver.result().outcome.first_loss

    def _run_stage(self, solver: Solver) -> Solution:
        position = self._position
        for generator, state in zip(self._generators, position.random, strict=False):
            generator.set_state(state.cpu())
        if not position.random:  # A stage that is resumed has a later checkpoint than its start.
            self._offer_checkpoint(None)
        try:
            with within_memory():
                for step in solver.run(position.solver):
                    if step is None:
                        self._offer_checkpoint(solver)
                    else:
                        self._report(step)
        except (FitError, KeyboardInterrupt) as error:
            outcome = solver.result().outcome
            solution = Solution(outcome.cut_short(error, position.steps + outcome.steps))
        else:
            solution = solver.result()
        position.solver, position.random = None, ()  # They held for the stage that was resumed.
        if position.first_loss is None:
            position.first_loss = solution.outcome.first_loss
        position.stage_steps += (solution.outcome.steps,)
        position.steps += solution.outcome.steps
        position.levels += solution.levels
        position.seconds += solution.outcome.seconds
        return solution

    def _offer_checkpoint(self, solver: Solver | None) -> None:
        def take() -> Checkpoint:
            state = None if solver is None else solver.state()
            random = tuple(generator.get_state() for generator in self._generators)
            return replace(
                self._position, solver=state, random=random, threads=torch.get_num_threads()
            )

        if self._recorder.checkpoints is not None:
            self._recorder.checkpoints.offer(take)

    def _report(self, step: Step) -> None:
        """Show observers a solver's step as one of the whole fit, unless they have seen it."""
        position = self._position
        index = position.steps + step.index
        if index >= position.next_step:
            position.next_step = index + 1
            stages_done = len(position.stage_steps) + step.progress
            progress = (position.frame + stages_done / stage_count(self._job)) / len(
                self._job.frames
            )
            stage, seconds = position.levels + step.stage, position.seconds + step.seconds
            self._recorder.observe(Step(index, stage, progress, seconds, step.loss, step.terms))
