"""Runs an experiment: a fit, the rest of one that was cut off, or a look at its start."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch

from ..config.experiment import Experiment, Source, load_experiment
from ..errors import FitError, InputError, listening, warn
from ..optim.records import CUT_SHORT, Observer
from ..reporting.preview import write_preview
from ..reporting.tensorboard import require_tensorboard
from ..scene.parameters import POSE, TRANSLATION
from ..scene.scene import Scene
from . import migrations, outputs
from .checkpoints import Checkpoint, check_inputs, digests, read_checkpoint
from .folder import claim, locked, write_json
from .job import Job, prepare
from .recorder import Recorder
from .result import Result, load_result
from .runner import Runner
from .stages import pose_solver
from .warning_log import WarningLog

MAX_PREVIEWS = 100
"""`rendopt render` shows no more of a sequence's frames than this."""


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
    log = WarningLog()
    with listening(log.add):
        job = prepare(source, overrides, settings)
        _check_start(job)
        if out is False:
            result = _run(job, Recorder(job, None, progress, observers), Checkpoint(), log)
        else:
            with job.experiment.at("tensorboard"):
                if job.experiment.config.tensorboard:
                    require_tensorboard()
            config, inputs = outputs.resolved_config(job), digests(_lasting_inputs(job))
            with _writing(folder := claim(out, job.experiment.name)):
                write_json(folder / "inputs.json", inputs)
                outputs.write_config(folder, *config)
                log.keep_in(folder)
                result = _run(job, Recorder(job, folder, progress, observers), Checkpoint(), log)
    if isinstance(source, Scene) and not job.experiment.remeshed:
        _hand_back(job.scene, source)
    return result


def _check_start(job: Job) -> None:
    """Refuse a job that has nothing to fit or a hopeless start, and warn of a poor start."""
    if not job.parameters:
        example = TRANSLATION.of(next(iter(job.scene.objects)))
        message = f"nothing to fit; name a parameter, as in `parameters: {{{example}: {{}}}}`"
        raise job.experiment.document.error(("parameters",), message)
    for message, hopeless in job.diagnoses():
        if hopeless and job.aligned:
            raise job.experiment.document.error(("parameters",), message)
        warn(message)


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
    log = WarningLog()
    with _writing(folder), listening(log.add):
        if (folder / "result.json").exists() and (
            done := load_result(folder)
        ).status not in CUT_SHORT:
            return done
        experiment = load_experiment(path)
        # A run that aligns says so in its config.yaml, whatever the default has since become.
        job = prepare(load_experiment(path, settings={"align": bool(experiment.config.align)}))
        check_inputs(folder, _lasting_inputs(job))
        job, checkpoint = _checkpoint_of(folder, job)
        log.keep_in(folder)
        (folder / "result.json").unlink(missing_ok=True)
        threads = torch.get_num_threads()
        try:
            torch.set_num_threads(checkpoint.threads or threads)
            recorder = Recorder(job, folder, progress, observers, checkpoint.next_step)
            return _run(job, recorder, checkpoint, log)
        finally:
            torch.set_num_threads(threads)


def _checkpoint_of(folder: Path, job: Job) -> tuple[Job, Checkpoint]:
    """A folder's job and checkpoint in the current format. Its config.yaml may be rewritten."""
    if (saved := read_checkpoint(folder, job.scene.device)) is None:
        return job, Checkpoint()
    if saved.pop("format") > 1:
        return job, Checkpoint(**saved)
    if settings := migrations.settings_of_format_1(job, saved):
        job = prepare(folder / "config.yaml", settings=settings | {"align": bool(job.aligned)})
        outputs.write_config(folder, *outputs.resolved_config(job))
    return job, migrations.checkpoint_of_format_1(job, saved)


def preview(experiment: Experiment, out: Path | None) -> Path:
    """Write the start of a fit beside and over its target, and return the folder."""
    job = prepare(experiment)
    for diagnosis in job.diagnoses():
        warn(diagnosis.message)
    if job.alignment.searched:
        stage = job.alignment.stages[0]
        pose_solver(job, stage, job.frames[0], job.objectives, job.searched).apply_best()
    config, folder = outputs.resolved_config(job), claim(out, experiment.name)
    outputs.write_config(folder, *config)
    for dataset in [*job.frames[:MAX_PREVIEWS], *filter(None, [job.held_out])]:
        scene = job.scene.with_cameras(dataset.cameras)
        for index, view in enumerate(dataset.views):
            write_preview(folder, scene, index, view.number, dataset.crop, job.places_in_photos)
        dataset.forget()
    return folder


def _run(job: Job, recorder: Recorder, position: Checkpoint, log: WarningLog) -> Result:
    with recorder:
        outcome = Runner(job, recorder, position).run()
        recorder.finish(outcome)
    record, folder = outputs.result_record(job, outcome, position.frames), recorder.folder
    record["warnings"] = log.messages  # The list itself, since writing the result may add to it.
    if folder is not None:
        outputs.write_result(folder, job, record, position.frames)
    values = outputs.final_values(job)
    return Result(**vars(outcome), parameters=values, record=record, out=folder, scene=job.scene)


def _lasting_inputs(job: Job) -> set[Path]:
    """The files that config.yaml names, and those that they name. It holds its arrays itself."""
    config = job.experiment.config
    arrays = [*config.values.values(), *(model.code for model in config.models.values())]
    arrays += [options.init for options in config.parameters.values()]
    return job.inputs - {Path(value) for value in arrays if isinstance(value, str)}


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Hold a run folder's lock, and explain a failure to write to it."""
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
            if scene.table.spec(name) is POSE:  # Its leaf's unit is a size, which may have changed.
                scene.bound[name] = fitted[name]
                leaf.zero_()
            elif scene.table.spec(name).chart:
                scene.bound[name] = fitted.bound[name]
