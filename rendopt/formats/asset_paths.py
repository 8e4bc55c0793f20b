"""Finds the files that another file refers to."""

from pathlib import Path, PurePosixPath


def find_beside(file: Path, name: str) -> Path | None:
    """Find what a file refers to, though the name was written on another machine."""
    written = PurePosixPath(name.strip().strip('"').replace("\\", "/"))
    if (file.parent / written).is_file():
        return file.parent / written
    # Try ever shorter tails of the path, without regard to case.
    for skipped in range(len(written.parts)):
        place = file.parent
        for part in written.parts[skipped:]:
            siblings = sorted(place.iterdir()) if place.is_dir() else []
            matches = (entry for entry in siblings if entry.name.lower() == part.lower())
            place = next(matches, place / part.strip("/"))
        if place.is_file():
            return place
    return None
