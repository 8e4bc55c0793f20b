"""Finds or builds the Python 3.8 environment that holds real redner. Nothing here needs torch."""

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path

from ...errors import FitError, InputError

VARIABLE = "RENDOPT_REDNER_PYTHON"
PACKAGES = (
    "redner==0.4.28",
    "torch==1.8.1",
    "numpy==1.23.5",
    "scikit-image==0.21.0",
    "imageio==2.35.1",
    "scipy==1.10.1",
    "pillow==10.4.0",
)

log = logging.getLogger("rendopt")


def interpreter() -> Path:
    """The Python that `RENDOPT_REDNER_PYTHON` names, or else the one that `set_up` built."""
    if os.name != "posix":
        raise InputError("the redner worker needs Linux or macOS; on Windows, use WSL")
    if named := os.environ.get(VARIABLE):
        if (found := shutil.which(Path(named).expanduser())) is None:
            raise InputError(
                f"{VARIABLE} is '{named}', which is no program; correct it, or unset it"
            )
        return Path(found).absolute()
    if not _finished().is_file():
        raise InputError(
            f"real redner is not set up: run `rendopt setup redner`, or set {VARIABLE}"
        )
    return _home() / "env" / "bin" / "python"


def set_up(python: Path | None = None) -> Path:
    """Build the environment in the user's cache folder, unless a working one is there."""
    if python is not None and not _is_3_8(python):
        raise InputError(f"{python} is not a Python 3.8, the newest that redner has a wheel for")
    own = _home() / "env" / "bin" / "python"
    check = (own, "-c", "import pyredner")
    if _finished().is_file() and _output(*check) is not None:
        return own
    _finished().unlink(missing_ok=True)
    if (base := python or next(filter(_is_3_8, _candidates()), None)) is None:
        raise InputError(
            "no Python 3.8 was found, and neither uv, micromamba, mamba nor conda could get one; "
            "install one of them, or name an interpreter with --python"
        )
    log.warning("Installing redner with %s. This downloads about 1 GB.", base)
    _run(base, "-m", "venv", "--clear", _home() / "env")
    _run(own, "-m", "pip", "install", "--quiet", "--only-binary=:all:", *PACKAGES)
    _run(*check)
    _finished().write_text("\n".join(PACKAGES), encoding="utf-8")
    return own


def environment() -> dict[str, str]:
    """Variables for redner's Python, which must not see this one's packages nor download codecs."""
    kept = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    # redner picks the mip level of its edge samples from a buffer that it never fills. On reused
    # memory that puts gradients up to 15% off, so glibc is told to hand out fresh, zeroed pages.
    return kept | {"IMAGEIO_NO_INTERNET": "1", "MALLOC_MMAP_THRESHOLD_": "65536"}


def _home() -> Path:
    return user_cache_path("rendopt") / "redner"


def _finished() -> Path:
    """Written last, so that an interrupted set-up never passes for a whole one."""
    return _home() / "installed.txt"


def _candidates() -> Iterator[Path]:
    """Interpreters that are there already, and then those that a standard tool can fetch."""
    yield Path("python3.8")
    yield from sorted(
        Path(_output("pyenv", "root") or "/").glob("versions/3.8*/bin/python"), reverse=True
    )
    yield (fetched := _home() / "python3.8") / "bin" / "python"
    if _output("uv", "python", "install", "3.8") is not None:
        yield Path(_output("uv", "python", "find", "3.8") or "")
    for tool in ("micromamba", "mamba", "conda"):
        if (
            _output(tool, "create", "-y", "-p", fetched, "-c", "conda-forge", "python=3.8")
            is not None
        ):
            yield fetched / "bin" / "python"


def _is_3_8(python: Path) -> bool:
    return _output(python, "-c", "import sys; print(sys.version_info[:2])") == "(3, 8)"


def _output(*line: str | Path) -> str | None:
    """What a command prints, or None if it is absent or fails."""
    try:
        return _run(*line)
    except (FitError, OSError):
        return None


def _run(*line: str | Path) -> str:
    done = subprocess.run(line, capture_output=True, text=True, env=environment(), check=False)
    if done.returncode:
        reason = "\n".join(done.stderr.strip().splitlines()[-3:])
        raise FitError(f"`{' '.join(map(str, line[:4]))}` failed:\n{reason}")
    return done.stdout.strip()
