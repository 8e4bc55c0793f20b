"""Finds or builds the Python 3.8 environment that holds real redner. It does not import torch."""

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
    """Return the Python that `RENDOPT_REDNER_PYTHON` names, or else the one that `set_up` built."""
    if os.name != "posix":
        raise InputError("the redner worker needs Linux or macOS; on Windows, use WSL")
    if named := os.environ.get(VARIABLE):
        if (found := shutil.which(Path(named).expanduser())) is None:
            remedy = "correct it, or unset it"
            raise InputError(f"{VARIABLE} is '{named}', which is no program; {remedy}")
        return Path(found).absolute()
    if not _marker().is_file():
        remedy = f"run `rendopt setup redner`, or set {VARIABLE}"
        raise InputError(f"real redner is not set up: {remedy}")
    return _home() / "env" / "bin" / "python"


def set_up(python: Path | None = None) -> Path:
    """Build the environment in the user's cache folder, unless a working one is there.

    Args:
        python: The Python 3.8 to build it from. By default one is found, or else fetched.

    Returns:
        The environment's interpreter.
    """
    if python is not None and not _is_3_8(python):
        raise InputError(f"{python} is not a Python 3.8, the newest that redner has a wheel for")
    env_python = _home() / "env" / "bin" / "python"
    check = (env_python, "-c", "import pyredner")
    if _marker().is_file() and _output(*check) is not None:
        return env_python
    _marker().unlink(missing_ok=True)
    if (base := python or next(filter(_is_3_8, _candidates()), None)) is None:
        raise InputError(
            "no Python 3.8 was found, and neither uv, micromamba, mamba nor conda could get one; "
            "install one of them, or name an interpreter with --python"
        )
    log.warning("Installing redner with %s. This downloads about 1 GB.", base)
    _run(base, "-m", "venv", "--clear", _home() / "env")
    _run(env_python, "-m", "pip", "install", "--quiet", "--only-binary=:all:", *PACKAGES)
    _run(*check)
    _marker().write_text("\n".join(PACKAGES), encoding="utf-8")
    return env_python


def environment() -> dict[str, str]:
    """Return the variables for redner's Python, which must not see our packages nor download."""
    kept = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    # redner picks the mip level of its edge samples from a buffer that it never fills. On reused
    # memory that puts gradients up to 15% off, so glibc is told to hand out fresh, zeroed pages.
    return kept | {"IMAGEIO_NO_INTERNET": "1", "MALLOC_MMAP_THRESHOLD_": "65536"}


def _home() -> Path:
    return user_cache_path("rendopt") / "redner"


def _marker() -> Path:
    """Return the file that `set_up` writes last, so that a partial set-up never counts as done."""
    return _home() / "installed.txt"


def _candidates() -> Iterator[Path]:
    """Yield interpreters that may be there already, and then those that a standard tool fetches."""
    yield Path("python3.8")
    pyenv = Path(_output("pyenv", "root") or "/")
    yield from sorted(pyenv.glob("versions/3.8*/bin/python"), reverse=True)
    prefix = _home() / "python3.8"
    yield prefix / "bin" / "python"
    if _output("uv", "python", "install", "3.8") is not None:
        yield Path(_output("uv", "python", "find", "3.8") or "")
    for tool in ("micromamba", "mamba", "conda"):
        output = _output(tool, "create", "-y", "-p", prefix, "-c", "conda-forge", "python=3.8")
        if output is not None:
            yield prefix / "bin" / "python"


def _is_3_8(python: Path) -> bool:
    return _output(python, "-c", "import sys; print(sys.version_info[:2])") == "(3, 8)"


def _output(*command: str | Path) -> str | None:
    """Run a command and return what it prints, or None if it is absent or fails."""
    try:
        return _run(*command)
    except (FitError, OSError):
        return None


def _run(*command: str | Path) -> str:
    """Run a command and return what it prints. A failure raises with the end of its stderr."""
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), check=False)
    if done.returncode:
        reason = "\n".join(done.stderr.strip().splitlines()[-3:])
        raise FitError(f"`{' '.join(map(str, command[:4]))}` failed:\n{reason}")
    return done.stdout.strip()
