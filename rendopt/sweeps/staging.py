"""Stages a trial's input files on a node that shares no disk, and its run folder back.

The node keeps each file at its original absolute path under a scratch root, as a chroot would, so
that files which refer to one another still find each other.
"""

import copy
import os
import re
import tempfile
import warnings
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..config import yaml_text
from ..config.documents import Document
from ..config.experiment import checked
from ..errors import FitError
from ..inputs import recording
from ..reporting.files import read_json
from ..reporting.report import write_report
from ..runs.folder import write_json
from .folder import STATE, supersede
from .paths import map_strings, referenced_paths
from .process import Reply, Worker

REFERRING_SUFFIXES = (".obj", ".mtl", ".json")
"""The text formats that may name other files by absolute path, which staging must rewrite."""

Files = dict[str, bytes]
"""The contents of files, by path."""
Symlinks = dict[str, str]
"""The resolved targets of symbolic links, by the links' absolute paths."""


def input_files(document: Document, cache: dict[str, list[str]]) -> list[str]:
    """Return the files that a trial reads, by loading it on this machine's CPU.

    Args:
        cache: Earlier answers. Trials with the same paths, views and losses are loaded only once.
    """
    from ..runs.job import prepare

    sections = [document.data.get(name) for name in ("views", "losses", "stages")]
    key = repr([referenced_paths(document.data), sections])
    if key not in cache:
        document = copy.deepcopy(document)
        document.override("render.device=cpu")
        with warnings.catch_warnings(action="ignore"), recording() as files_read:
            prepare(checked("trial", document))
        cache[key] = sorted(map(str, files_read))
    return cache[key]


def symlinks_of(files: dict[str, Any]) -> Symlinks:
    """Return the symbolic links among the keys of `files` and their parent folders."""
    paths = {path for file in map(Path, files) for path in (file, *file.parents)}
    return {str(p.parent.resolve() / p.name): str(p.resolve()) for p in paths if p.is_symlink()}


def fit_staged(
    worker: Worker, document: Document, files: Files, links: Symlinks, needed: list[str]
) -> tuple[Reply, Files]:
    """Run a trial on staged copies of its files, and return its reply and its run folder's files.

    Both give the original paths, as if the trial had run on the driver's machine.

    Args:
        needed: The files that the trial read on the driver. It fails if it misses a copy of one.
    """
    with tempfile.TemporaryDirectory(prefix="rendopt-") as scratch:
        root = str(Path(scratch, "files").resolve())
        out = Path(scratch, "run")

        def unstaged(data: Any) -> Any:
            return map_strings(data, lambda text: text.replace(root, ""))

        stage_files(root, files, links)
        data = map_strings(document.data, lambda text: root + text if text[:1] == "/" else text)
        worker.send(Document(data, document.origins), out)
        reply = worker.receive()
        copies_read = set(map(os.path.realpath, reply.files_read))
        reply = Reply(**unstaged(vars(reply)))
        if reply.error:
            return reply, {}
        for path in needed:  # A module is imported only once, so its file need not be read again.
            if os.path.realpath(root + path) not in copies_read and not path.endswith(".py"):
                return replace(reply, error=f"the worker did not find its copy of {path}"), {}
        config = yaml_text.parse((out / "config.yaml").read_bytes(), "config.yaml")[0]
        (out / "config.yaml").write_text(yaml_text.dump(unstaged(config)), "utf-8")
        write_json(out / "result.json", unstaged(read_json(out / "result.json")))
        write_json(out / "inputs.json", {path: sha256(files[path]).hexdigest() for path in files})
        written = (path for path in out.rglob("*") if path.is_file())
        return reply, {path.relative_to(out).as_posix(): path.read_bytes() for path in written}


def stage_files(root: str, files: Files, links: Symlinks) -> None:
    """Recreate files and symbolic links at their absolute paths under `root`, a resolved path."""

    def staged(path: str | Path) -> Path:
        if not (resolved := Path(f"{root}{path}").resolve()).is_relative_to(root):
            raise FitError(f"{path} climbs above the root folder")
        return resolved

    for link, target in links.items():
        staged(link).parent.mkdir(parents=True, exist_ok=True)
        staged(link).symlink_to(root + target)
    for folder in {folder for path in files for folder in Path(path).parents}:
        staged(folder).mkdir(parents=True, exist_ok=True)
    top_folders = b"|".join({re.escape(os.fsencode(Path(path).parts[1])) for path in files})
    before_absolute_path = re.compile(rb'(?<=[\s"])(?=/(?:%b)/)' % top_folders)
    for path, data in files.items():
        if Path(path).suffix.lower() in REFERRING_SUFFIXES:
            data = before_absolute_path.sub(lambda _: os.fsencode(root), data)
        staged(path).write_bytes(data)


def unpack_run(files: Files, out: Path) -> None:
    """Write the run folder that a node sent. It appears at `out` complete, or not at all."""
    with tempfile.TemporaryDirectory(dir=out.parents[1] / STATE) as scratch:
        unpacked = Path(scratch, out.name).resolve()
        for name, data in files.items():
            if not (path := (unpacked / name).resolve()).is_relative_to(unpacked):
                raise FitError(f"a worker sent a file from outside its run folder: {name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        write_report(unpacked)
        supersede(out)
        unpacked.rename(out)
