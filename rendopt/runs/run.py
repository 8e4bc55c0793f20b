"""Runs an experiment: a fit, the rest of one that was cut off, or a look at its start."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import torch

from ..config.experiment import Experiment, Source, load_experiment
from ..errors import FitError, InputError, warn
from ..objectives.regions import region
from ..optim.records import Observer
from ..rendering.viewport import Box
from ..reporting.monitor import monitor
from ..reporting.preview import write_preview
from ..reporting.reporter import Reporter
from ..reporting.tensorboard import TensorBoard, require_tensorboard
from ..reporting.window import Window
from ..scene.scene import Scene
from ..solvers.pose.solver import TERMS
from . import outputs
from .checkpoints import Checkpoints, check_inputs, digests, read_checkpoint
from .dataset import Footage
from .folder import claim, locked, write_json
from .job import Job, check_start, prepare
from .result import Result, load_result
from .runner import BROKEN, Course
from .shaping import remeshed_objects
from .stages import aligning

MOST_PREVIEWS = 100


def fit(
    source: Source | Scene | Experiment,
    *overrides: str,
    out: str | Path | Literal[False] | None = None,
    progress: bool = True,
    observers: Sequence[Observer] = (),
    **settings: Any,
) -> Result:
    """Fit an experiment's parameters to its targets, and write a run folder.

    Args:
        source: A YAML file, a dict of the same form, or a scene from `load_scene`. If that scene
            has leaves, they are what is fitted, and unless it is remeshed they end at the result.
        overrides: `key.path=value`, as on the command line.
        out: A new or empty folder. By default, a new one under results/. False writes nothing.
        progress: Whether to show a progress bar or, in a notebook, a live curve and picture.
        observers: Objects whose ``observe(step)`` is called at every step.
        settings: Top-level keys to merge in, such as ``steps=50``.

    Raises:
        InputError: Before anything is written. A fit that goes wrong says so in `status` instead.
    """
    job = prepare(source, overrides, settings)
    if not job.parameters:
        example = f"{next(iter(job.scene.objects))}.translation"
        message = f"nothing to fit; name a parameter, as in `parameters: {{{example}: {{}}}}`"
        raise job.experiment.document.error(("parameters",), message)
    check_start(job)
    if out is False:
        result = _run(Course(job), None, progress, observers)
    else:
        with job.experiment.at("tensorboard"):
            if job.experiment.config.tensorboard:
                require_tensorboard()
        config, inputs = outputs.resolved_config(job), digests(_lasting_inputs(job))
        with _writing(folder := claim(out, job.experiment.name)):
            write_json(folder / "inputs.json", inputs)
            outputs.write_config(folder, *config)
            result = _run(Course(job), folder, progress, observers)
    if isinstance(source, Scene) and not remeshed_objects(job.experiment):
        _hand_back(job.scene, source)
    return result


def resume(folder: str | Path, progress: bool = True, observers: Sequence[Observer] = ()) -> Result:
    """Go on with a run that was cut off, from its last checkpoint. A whole run is only opened.

    On the CPU it ends exactly where an unbroken run does.

    Raises:
        InputError: An input file has changed, or the run is still going.
    """
    folder = Path(folder).expanduser()
    if not (path := folder / "config.yaml").is_file() or not (folder / "inputs.json").exists():
        raise InputError(f"{folder} is not the folder of a fit")
    if not path.stat().st_size:
        raise InputError(f"the run in {folder} ended before it began; start it again")
    with _writing(folder):
        if (folder / "result.json").exists() and (done := load_result(folder)).status not in BROKEN:
            return done
        job = prepare(load_experiment(path))
        check_inputs(folder, _lasting_inputs(job))
        saved, threads = read_checkpoint(folder, job.scene.device), torch.get_num_threads()
        (folder / "result.json").unlink(missing_ok=True)
        try:
            torch.set_num_threads(saved["threads"] if saved else threads)  # They decide rounding.
            return _run(Course(job, saved), folder, progress, observers, resumed=True)
        finally:
            torch.set_num_threads(threads)


def preview(experiment: Experiment, out: Path | None) -> Path:
    """Write the start of a fit beside and over its target, and return the folder."""
    job = prepare(experiment)
    for trouble in job.troubles():
        warn(trouble.message)
    if job.searched:
        aligning(job, job.frames[0], job.goals, job.searched).stepper.project()
    config, folder = outputs.resolved_config(job), claim(out, experiment.name)
    outputs.write_config(folder, *config)
    for footage in [*job.frames[:MOST_PREVIEWS], *filter(None, [job.held_out])]:
        scene = job.scene.seen_by(footage.cameras)
        for view, shot in enumerate(footage.shots):
            write_preview(folder, scene, view, shot.number, footage.crop, not job.goals)
        footage.forget()
    return folder


def _run(
    course: Course,
    folder: Path | None,
    progress: bool,
    observers: Sequence[Observer],
    resumed: bool = False,
) -> Result:
    job, course.observers = course.job, (watching := list(observers))
    window = Window(job.frames[0].cameras, photos=not job.goals)
    with ExitStack() as stack:
        if folder is not None or progress:
            course.entered = lambda footage: _aim(window, job, footage)
            course.entered(job.frames[0])
        if folder is not None:
            terms = [
                *TERMS * bool(job.aligned),
                *(name for goal in job.goals for name in goal.weights),
            ]
            at = course.reported if resumed else None
            reporter = Reporter(
                folder,
                window,
                list(dict.fromkeys(terms)),
                lambda: {name: job.scene[name] for name in job.parameters},
                at,
            )
            watching.append(stack.enter_context(reporter))
            course.paused = Checkpoints(folder, reporter.later).offer
            course.left = lambda footage: outputs.write_frame(folder, job, footage)
            if job.experiment.config.tensorboard:
                watching.append(stack.enter_context(TensorBoard(folder, at)))
        if progress:
            watching.append(live := monitor(window.picture, job.experiment.name))
            stack.enter_context(live)
        outcome = course.run()
        if folder is not None:
            reporter.finish(outcome)
    record = outputs.result_record(job, outcome, course.place.records)
    if folder is not None:
        outputs.write_result(folder, job, record, course.place.records)
    values = outputs.values_of(job)
    return Result(**vars(outcome), parameters=values, record=record, out=folder, scene=job.scene)


def _aim(window: Window, job: Job, footage: Footage) -> None:
    """At whole views or, where only poses are fitted, at the region round the objects."""

    def box(view: int) -> Box:
        if job.goals:
            return 0, 0, job.scene.width, job.scene.height
        placed = [name for name in job.aligned if name not in job.searched]
        return region(job.scene, view, placed, footage.picture(view), 0.25)

    window.aim(job.scene, box, footage.crop)


def _lasting_inputs(job: Job) -> set[Path]:
    """The files that config.yaml names, and those that they name. It holds its arrays itself."""
    config = job.experiment.config
    arrays = [*config.values.values(), *(own.code for own in config.models.values())]
    arrays += [own.init for own in config.parameters.values()]
    return job.inputs - {Path(value) for value in arrays if isinstance(value, str)}


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    with locked(folder):
        try:
            yield
        except OSError as error:
            raise FitError(
                f"cannot write to {folder}: {error.strerror or error}. The last checkpoint is "
                f"whole; once there is room, go on with: rendopt resume {shlex.quote(str(folder))}"
            ) from error


@torch.no_grad()
def _hand_back(fitted: Scene, scene: Scene) -> None:
    """Put the fitted values into the leaves of the user's own scene."""
    for name, leaf in scene.leaves.items():
        if name in fitted.leaves:
            leaf.copy_(fitted.leaves[name])
            if scene.bound[name] is not leaf:
                scene.bound[name] = fitted.bound[name]
