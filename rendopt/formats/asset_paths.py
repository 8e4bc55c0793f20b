"""Resolves asset paths: the names by which one file refers to textures, buffers and images."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..errors import InputError, warn


def resolve_asset(file: Path, name: str) -> Path | None:
    """Find the asset that `file` calls `name`, or return None.

    The name is first taken as relative to the file's folder. Since it may have been written on
    another machine, ever shorter tails of it are then tried there, without regard to case.
    """
    asset = PurePosixPath(name.strip().strip('"').replace("\\", "/"))
    if (file.parent / asset).is_file():
        return file.parent / asset
    for skipped in range(len(asset.parts)):
        candidate = file.parent
        for part in asset.parts[skipped:]:
            children = sorted(candidate.iterdir()) if candidate.is_dir() else []
            matches = (child for child in children if child.name.lower() == part.lower())
            candidate = next(matches, candidate / part.strip("/"))
        if candidate.is_file():
            return candidate
    return None


def resolve_texture(file: Path, name: str) -> Path | None:
    """Find a texture as `resolve_asset` does, and warn if it is missing."""
    if (path := resolve_asset(file, name)) is None:
        warn(f"{file}: texture '{name}' not found; using the plain colour")
    return path


def first_existing(*candidates: Path) -> Path:
    """Return the first candidate that is a file, or else the first of all, for an error to name."""
    return next(filter(Path.is_file, candidates), candidates[0])


def all_or_none(paths: Sequence[Path | None]) -> list[Path | None]:
    """Return a camera set's files of one kind, or None for each view if not one of them exists.

    Raises:
        InputError: Some of the files exist and others do not.
    """
    named = [path for path in paths if path is not None]
    missing = [path for path in named if not path.is_file()]
    if len(missing) == len(named):
        return [None] * len(paths)
    if missing:
        found = len(named) - len(missing)
        raise InputError(f"{missing[0]}: no such file, though {found} others of its set are there")
    return list(paths)
