"""Carries a trial's files to a machine that shares no disk with this one, and its results back.

There, each file lies at its own absolute path under a scratch folder, so that files which name one
another still do.
"""

import copy
import hashlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ..config import yaml_text
from ..config.documents import Document
from ..config.experiment import checked
from ..errors import FitError
from ..inputs import recording
from ..reporting.report import write_report
from . import paths
from .folder import MARK, set_aside
from .process import Reply, Worker

REFERRING = (".obj", ".mtl", ".json")
"""Text files that may name others by absolute path."""


class Survey:
    """Finds the files that trials read, by loading one of each kind."""

    def __init__(self) -> None:
        self._known: dict[str, list[str]] = {}

    def files_read(self, document: Document) -> list[str]:
        from ..runs.job import prepare

        deciding = [document.data.get(key) for key in ("views", "losses", "stages")]
        if (kind := repr([paths.named(document.data), deciding])) not in self._known:
            with warnings.catch_warnings(action="ignore"), recording() as read:
                prepare(checked("trial", copy.deepcopy(document), ["render.device=cpu"]))
            self._known[kind] = sorted(map(str, read))
        return self._known[kind]


def links_among(files: Iterable[str]) -> dict[str, str]:
    """The symbolic links on the way to some files, and where each ends."""
    places = {place for file in map(Path, files) for place in (file, *file.parents)}
    return {str(p.parent.resolve() / p.name): str(p.resolve()) for p in places if p.is_symlink()}


def fit_elsewhere(
    worker: Worker,
    document: Document,
    files: Mapping[str, bytes],
    links: Mapping[str, str],
    needed: list[str],
) -> tuple[Reply, dict[str, bytes]]:
    """Run a trial on copies of its files. Its run folder is returned as if it had run at home."""
    with tempfile.TemporaryDirectory(prefix="rendopt-") as scratch:
        root, out = str(Path(scratch, "files").resolve()), Path(scratch, "run")

        def there(text: str) -> str:
            return root + text if text.startswith("/") else text

        def here(text: str) -> str:
            return text.replace(root, "")

        lay_out(root, files, links)
        worker.send(Document(paths.mapped(document.data, there), document.origins), out)
        reply = worker.reply()
        read = {os.path.realpath(path) for path in reply.read}
        missed = [path for path in needed if os.path.realpath(there(path)) not in read]
        reply = replace(reply, error=here(reply.error), warnings=list(map(here, reply.warnings)))
        if reply.error:
            return reply, {}
        if missed := [path for path in missed if not path.endswith(".py")]:
            return replace(reply, error=f"the worker did not find its copy of {missed[0]}"), {}
        config = yaml_text.parse((out / "config.yaml").read_bytes(), "config.yaml")[0]
        (out / "config.yaml").write_text(yaml_text.dump(paths.mapped(config, here)), "utf-8")
        record = paths.mapped(json.loads((out / "result.json").read_bytes()), here)
        inputs = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
        for name, content in {"result.json": record, "inputs.json": inputs}.items():
            (out / name).write_text(json.dumps(content, indent=2) + "\n", "utf-8")
        written = (path for path in out.rglob("*") if path.is_file())
        return reply, {path.relative_to(out).as_posix(): path.read_bytes() for path in written}


def lay_out(root: str, files: Mapping[str, bytes], links: Mapping[str, str]) -> None:
    def real(path: str | Path) -> Path:
        if not (place := Path(f"{root}{path}").resolve()).is_relative_to(root):
            raise FitError(f"{path} climbs above the root folder")
        return place

    for link, target in links.items():
        (place := real(link)).parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(root + target)
    for folder in {folder for path in files for folder in Path(path).parents}:
        real(folder).mkdir(parents=True, exist_ok=True)
    tops = b"|".join({re.escape(os.fsencode(Path(path).parts[1])) for path in files})
    absolute = re.compile(rb'(?<=[\s"])(?=/(?:%b)/)' % tops)
    for path, data in files.items():
        if Path(path).suffix.lower() in REFERRING:
            data = absolute.sub(lambda _: os.fsencode(root), data)
        real(path).write_bytes(data)


def bring_home(files: Mapping[str, bytes], out: Path) -> None:
    """Write a run folder, which appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=out.parents[1] / MARK) as scratch:
        arrived = Path(scratch, out.name).resolve()
        for name, data in files.items():
            if not (path := (arrived / name).resolve()).is_relative_to(arrived):
                raise FitError(f"a worker sent a file from outside its run folder: {name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        write_report(arrived)
        set_aside(out)
        arrived.rename(out)
