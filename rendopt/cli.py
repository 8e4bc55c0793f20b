"""The `rendopt` command. It parses and prints, and imports torch only once the input has passed."""

import gc
import json
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import __version__
from .errors import FitError, InputError

if TYPE_CHECKING:
    from .runs.result import Result

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Find the scene parameters that make a render match target images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A scene or experiment, in YAML.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY.PATH=VALUE]...", help="Changes to the file, such as steps=50."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new or empty folder. Default: a new one under results/."),
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rendopt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(file: File, overrides: Overrides = None, out: Out = None) -> None:
    """Fit the file's parameters to its targets, and write a run folder."""
    with _plain_messages():
        from .config.experiment import load_experiment

        experiment = load_experiment(file, overrides or ())
        result = _runner().fit(experiment, out=out)
    _conclude(result)


@app.command()
def resume(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]) -> None:
    """Go on with a run that was cut off, from its last checkpoint."""
    with _plain_messages():
        result = _runner().resume(folder)
    _conclude(result)


@app.command()
def render(file: File, overrides: Overrides = None, out: Out = None) -> None:
    """Show the start beside and over its target, without fitting."""
    with _plain_messages():
        from .config.experiment import load_experiment

        experiment = load_experiment(file, overrides or ())
        print(f"Pictures are in {_runner().preview(experiment, out)}")


@app.command()
def sweep(
    file: File,
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A new folder, or a sweep's to go on with. Default: the file's own in results/.",
        ),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, such as auto.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Trials at a time. Default: one for each GPU or core."),
    ] = None,
) -> None:
    """Fit each trial of the file's `sweep:` section that is not yet done, and compare them."""
    from rich.console import Console

    from . import sweeps
    from .sweeps.summary import table

    with _plain_messages():
        result = sweeps.sweep(file, *overrides or (), out=out, ray=ray, workers=workers)
    Console().print(table(result))
    print(", ".join(f"{count} {status}" for status, count in result.counts.items()))
    print(f"Results are in {result.out}; start with summary.html")
    if result.interrupted:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
    elif "error" in result.counts:
        print("error: see logs/ there. The same command tries those again.", file=sys.stderr)
    raise typer.Exit(INTERRUPTED if result.interrupted else 0 if result.ok else FAILED)


@app.command()
def schema() -> None:
    """Print the JSON Schema of scene and experiment files, for editors."""
    from .config.reference import json_schema

    print(json.dumps(json_schema(), indent=2))


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put them.")]) -> None:
    """Copy the starter scenes and configs into a folder."""
    from .runs.starter import copy_starters

    with _plain_messages():
        files = copy_starters(folder)
    print("Ready to run:", *(f"  rendopt fit {shlex.quote(str(file))}" for file in files), sep="\n")


setup = typer.Typer(help="Install what an optional renderer needs.", no_args_is_help=True)
app.add_typer(setup, name="setup")


@setup.command()
def redner(
    python: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A Python 3.8. Default: find or fetch one.")
    ] = None,
) -> None:
    """Install real redner in an environment of its own, in your cache folder."""
    from .rendering.redner.environment import set_up

    with _plain_messages():
        print(f"redner is ready, in {set_up(python)}")


def _runner() -> Any:
    """Import what runs experiments. It makes no garbage, but many objects to search for it."""
    gc.disable()
    try:
        from .runs import run
    finally:
        gc.freeze()
        gc.enable()
    return run


def _conclude(result: "Result") -> None:
    from .reporting.terminal import summary

    print(summary(result.record, result.parameters))
    print(f"Results are in {result.out}; start with report.html")
    if result.status == "interrupted":
        print(f"To go on: rendopt resume {shlex.quote(str(result.out))}", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    if result.message:
        print(f"error: {result.message}", file=sys.stderr)
    raise typer.Exit(FAILED if result.status in ("failed", "stuck") else 0)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Show warnings and errors as one line each, and take SIGTERM for Ctrl-C."""
    with warnings.catch_warnings(), ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        warnings.showwarning = lambda text, *_, **__: print(f"warning: {text}", file=sys.stderr)
        try:
            yield
        except (InputError, FitError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
        except KeyboardInterrupt:
            print(
                "Interrupted. `rendopt resume DIR` finishes a run that had begun.", file=sys.stderr
            )
            raise typer.Exit(INTERRUPTED) from None
