"""The `rendopt` command. It parses and prints, and imports torch only once the input has passed."""

import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import __version__
from .errors import FitError, InputError

if TYPE_CHECKING:
    from .experiment.run import Result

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
        from .experiment.config import load_experiment

        experiment = load_experiment(file, overrides or ())
        from .experiment import run

        result = run.fit(experiment, out=out)
    _summarise(result)
    codes = {"failed": FAILED, "stuck": FAILED, "interrupted": INTERRUPTED}
    raise typer.Exit(codes.get(result.status, 0))


@app.command()
def render(file: File, overrides: Overrides = None, out: Out = None) -> None:
    """Show the start beside and over its target, without fitting."""
    with _plain_messages():
        from .experiment.config import load_experiment

        experiment = load_experiment(file, overrides or ())
        from .experiment import run

        print(f"Pictures are in {run.preview(experiment, out)}")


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
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put them.")]) -> None:
    """Copy the starter scenes and configs into a folder."""
    from .experiment.starter import copy_starters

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
    from .redner_setup import set_up

    with _plain_messages():
        print(f"redner is ready, in {set_up(python)}")


def _summarise(result: "Result") -> None:
    print(
        f"{result.status.capitalize()} after {result.steps} steps in {result.seconds:.1f} s: "
        f"loss {result.first_loss:.3g} -> {result.final_loss:.3g}"
    )
    for name, value in result.parameters.items():
        if value.numel() <= 4:
            print(f"  {name} = {', '.join(f'{x:.5g}' for x in value.flatten().tolist())}")
        else:
            print(f"  {name}: {' x '.join(map(str, value.shape))} values, in parameters.npz")
    print(f"Results are in {result.out}; start with progress.gif")
    if result.message:
        print(f"error: {result.message}", file=sys.stderr)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Show warnings and errors as one line each."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: print(f"warning: {text}", file=sys.stderr)
        try:
            yield
        except (InputError, FitError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
