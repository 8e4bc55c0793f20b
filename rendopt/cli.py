"""The `rendopt` command. It imports torch only once the input is validated, to fail fast."""

import gc
import json
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from . import __version__
from .errors import FitError, InputError

if TYPE_CHECKING:
    from .runs.result import Result

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
"""The exit statuses. The last is the shell's convention for SIGINT."""

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, Argument(metavar="FILE", help="A scene or experiment, in YAML.")]
CHANGES = Argument(metavar="[KEY.PATH=VALUE]...", help="Changes to the file, such as steps=50.")
Overrides = Annotated[list[str] | None, CHANGES]
OUT = Option(metavar="DIR", help="A new or empty folder. Default: a new one under results/.")
SWEEP_OUT = Option(
    metavar="DIR",
    help="A new folder, or a sweep's to go on with. Default: the file's own in results/.",
)
RAY = Option(metavar="ADDRESS", help="Run on this Ray cluster, such as auto.")
WORKERS = Option(metavar="N", help="Trials at a time. Default: one for each GPU or core.")
PYTHON = Option(metavar="PATH", help="A Python 3.8. Default: find or fetch one.")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rendopt {__version__}")
        raise Exit


VERSION = Option("--version", callback=_show_version, help="Show the version and exit.")


@app.callback()
def _main(version: Annotated[bool, VERSION] = False) -> None:
    """Find the scene parameters that make a render match target images."""


@app.command()
def fit(file: File, overrides: Overrides = None, out: Annotated[Path | None, OUT] = None) -> None:
    """Fit the file's parameters to its targets, and write a run folder."""
    with _plain_messages():
        from .config.experiment import load_experiment

        experiment = load_experiment(file, overrides or ())
        result = _import_run().fit(experiment, out=out)
    _report_and_exit(result)


@app.command()
def resume(folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")]) -> None:
    """Go on with a run that was cut off, from its last checkpoint."""
    with _plain_messages():
        result = _import_run().resume(folder)
    _report_and_exit(result)


@app.command()
def render(
    file: File, overrides: Overrides = None, out: Annotated[Path | None, OUT] = None
) -> None:
    """Show the start beside and over its target, without fitting."""
    with _plain_messages():
        from .config.experiment import load_experiment

        experiment = load_experiment(file, overrides or ())
        print(f"Pictures are in {_import_run().preview(experiment, out)}")


@app.command()
def sweep(
    file: File,
    overrides: Overrides = None,
    out: Annotated[Path | None, SWEEP_OUT] = None,
    ray: Annotated[str | None, RAY] = None,
    workers: Annotated[int | None, WORKERS] = None,
) -> None:
    """Fit each trial of the file's `sweep:` section that is not yet done, and compare them."""
    from rich.console import Console

    from .sweeps import run, summary

    with _plain_messages():
        result = run.sweep(file, *overrides or (), out=out, ray=ray, workers=workers)
    Console().print(summary.terminal_table(result))
    print(", ".join(f"{count} {status}" for status, count in result.counts.items()))
    print(f"Results are in {result.out}; start with summary.html")
    if result.interrupted:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
    elif "error" in result.counts:
        print("error: see logs/ there. The same command tries those again.", file=sys.stderr)
    raise Exit(INTERRUPTED if result.interrupted else 0 if result.ok else FAILED)


@app.command()
def schema() -> None:
    """Print the JSON Schema of scene and experiment files, for editors."""
    from .config.reference import json_schema

    print(json.dumps(json_schema(), indent=2))


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR", help="Where to put them.")]) -> None:
    """Copy the starter scenes and configs into a folder."""
    from .runs.starter import copy_starters

    with _plain_messages():
        files = copy_starters(folder)
    print("Ready to run:", *(f"  rendopt fit {shlex.quote(str(file))}" for file in files), sep="\n")


setup = Typer(help="Install what an optional renderer needs.", no_args_is_help=True)
app.add_typer(setup, name="setup")


@setup.command()
def redner(python: Annotated[Path | None, PYTHON] = None) -> None:
    """Install real redner in an environment of its own, in your cache folder."""
    from .rendering.redner.environment import set_up

    with _plain_messages():
        print(f"redner is ready, in {set_up(python)}")


def _import_run() -> Any:
    """Import `runs.run`, and with it torch.

    The garbage collector is paused, as imports make many objects for it to scan and no garbage.
    """
    gc.disable()
    try:
        from .runs import run
    finally:
        gc.freeze()
        gc.enable()
    return run


def _report_and_exit(result: "Result") -> None:
    """Print a fit's summary, and exit with the status that goes with its outcome."""
    from .reporting.terminal import format_result

    print(format_result(result.record, result.parameters))
    print(f"Results are in {result.out}; start with report.html")
    if result.status == "interrupted":
        print(f"To go on: rendopt resume {shlex.quote(str(result.out))}", file=sys.stderr)
        raise Exit(INTERRUPTED)
    if result.message:
        print(f"error: {result.message}", file=sys.stderr)
    raise Exit(FAILED if result.status in ("failed", "stuck") else 0)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Show warnings and errors as one line each, and treat SIGTERM as Ctrl-C."""
    with warnings.catch_warnings(), ExitStack() as stack:
        with suppress(ValueError):  # Only the main thread may set a signal's handler.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        warnings.showwarning = lambda text, *_, **__: print(f"warning: {text}", file=sys.stderr)
        try:
            yield
        except (InputError, FitError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
        except KeyboardInterrupt:
            message = "Interrupted. `rendopt resume DIR` finishes a run that had begun."
            print(message, file=sys.stderr)
            raise Exit(INTERRUPTED) from None
