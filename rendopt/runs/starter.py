"""Copies the example scenes and configs that ship with rendopt into a user's folder."""

import shutil
from pathlib import Path

from ..errors import InputError
from .folder import os_errors_as_input


def copy_starters(destination: Path) -> list[Path]:
    """Copy scenes/ and configs/ into `destination`, and return the YAML files among the copies.

    Raises:
        InputError: A file is there already with other contents. Nothing is copied then.
    """
    package = Path(__file__).parents[1]
    # A wheel carries them inside the package. In a checkout they stand beside it.
    root = package / "starter" if (package / "starter").is_dir() else package.parent
    sources = [p for name in ("scenes", "configs") for p in sorted((root / name).rglob("*"))]
    copies = {destination / p.relative_to(root): p for p in sources if p.is_file()}
    with os_errors_as_input(f"cannot write to {destination}"):
        for copy, source in copies.items():
            if copy.exists() and copy.read_bytes() != source.read_bytes():
                raise InputError(f"{copy} exists, and rendopt never overwrites: name a new folder")
        for copy, source in copies.items():
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
    return [copy for copy in copies if copy.suffix == ".yaml"]
