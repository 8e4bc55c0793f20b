"""Expands a `sweep:` section into trials, and validates every one. Imports no torch."""

import copy
import hashlib
import itertools
import json
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..config.documents import Document, key_path, load_document, plain_data, resolved_path
from ..config.experiment import Source, checked, explain
from ..config.sweep_schema import SweepConfig
from ..config.yaml_text import Keys
from ..errors import InputError
from .paths import expand, referenced_paths

MAX_TRIALS = 100_000
"""A larger sweep is refused before it is expanded, because every trial is held in memory."""


@dataclass(frozen=True)
class Trial:
    """One fit of a sweep."""

    settings: dict[str, Any]
    """The values that the sweep sets for this trial, by dotted key, as the user wrote them."""
    document: Document
    """The trial's whole experiment, in data that JSON can hold."""
    key: str
    """A hash of the validated config. Two trials share it only if they would do the same fit."""
    device: str
    """The trial's `render.device`."""


@dataclass(frozen=True)
class _Assignment:
    """A value for one dotted key of the experiment."""

    name: str
    value: Any
    location: Keys
    """Where the `sweep:` section gives it, for error messages and relative paths."""
    match: str | None = None
    """For a path from `files`, the text that its `*` matched."""


_Axis = list[list[_Assignment]]
"""One factor of the sweep's Cartesian product: its options, each a list of assignments."""


def plan(source: Source, overrides: Sequence[str], settings: Mapping[str, Any]) -> list[Trial]:
    """Return a sweep's trials, without duplicates. The arguments are as for `sweep`."""
    document = load_document(source)
    document.update(overrides, settings)
    axes = list(_axes(document))
    if (count := math.prod(map(len, axes))) > MAX_TRIALS:
        raise document.error(("sweep",), f"{count:,} trials are more than {MAX_TRIALS:,}")
    _check_overlap(document, axes, [*(o.partition("=")[0].strip() for o in overrides), *settings])
    base = Document(
        {key: value for key, value in document.data.items() if key != "sweep"},
        {keys: origin for keys, origin in document.origins.items() if keys[:1] != ("sweep",)},
    )
    trials: dict[str, Trial] = {}
    for options in itertools.product(*axes):
        trial = _trial(document, base, list(itertools.chain(*options)))
        trials.setdefault(trial.key, trial)
    return list(trials.values())


def _axes(document: Document) -> Iterator[_Axis]:
    """Validate the `sweep:` section, and yield its axes from the outermost to the innermost."""
    try:
        section = SweepConfig.model_validate(document.data.get("sweep"))
    except ValidationError as error:
        keys, message = explain(error.errors()[0])
        raise document.error(("sweep", *keys), message) from None
    if not (section.files or section.settings or section.grid or section.seeds):
        example = "sweep: {grid: {render.samples: [1, 4]}}"
        raise document.error(("sweep",), f"nothing to sweep; name some values, as in `{example}`")
    if section.files:
        yield _file_axis(document, section.files)
    if section.settings:
        yield [
            [_Assignment(name, entry[name], ("sweep", "settings", k, name)) for name in entry]
            for k, entry in enumerate(section.settings)
        ]
    for name, values in section.grid.items():
        yield [[_Assignment(name, value, ("sweep", "grid", name))] for value in values]
    if given := section.seeds:
        seeds = range(min(given, MAX_TRIALS + 1)) if isinstance(given, int) else given
        yield [[_Assignment("seed", seed, ("sweep", "seeds"))] for seed in seeds]


def _file_axis(document: Document, patterns: dict[str, str]) -> _Axis:
    """Return an option for each match of the first pattern, with its text put into all of them.

    Only the first `*` of a pattern is replaced. Any later one is left for the fit to expand.
    """
    halves = {}  # The text before and after each pattern's first `*`.
    for key, pattern in patterns.items():
        head, _, tail = pattern.replace("\\", "/").partition("*")
        resolved = resolved_path(_base_folder(document, ("sweep", "files", key)), head + "*")
        halves[key] = str(resolved).removesuffix("*"), tail
    first, *others = halves
    head, tail = halves[first]
    native_tail = str(Path("_" + tail))[1:]  # With this platform's separators.
    regex = re.escape(head) + "(.*?)" + ".*".join(map(re.escape, native_tail.split("*")))
    found = (re.fullmatch(regex, str(path), re.DOTALL) for path in expand(Path(f"{head}*{tail}")))
    matches = sorted({match[1] for match in found if match})
    # `*.png` also matches the masks of `*_mask.png`, which are not trials of their own.
    if all(halves[key] != halves[first] for key in others):
        companions = {match.join(halves[key]) for match in matches for key in others}
        matches = [match for match in matches if match.join(halves[first]) not in companions]
    if not matches:
        raise document.error(("sweep", "files", first), f"nothing matches {head}*{tail}")
    return [
        [_Assignment(k, match.join(halves[k]), ("sweep", "files", k), match) for k in halves]
        for match in matches
    ]


def _base_folder(document: Document, location: Keys) -> Path:
    """Return what a key's paths are relative to: its YAML file's folder, or the working folder."""
    file_and_line = re.fullmatch(r"(.*):\d+", document.origins.get(location, ""), re.DOTALL)
    return Path(file_and_line[1]).parent if file_and_line else Path()


def _check_overlap(document: Document, axes: list[_Axis], overridden: list[str]) -> None:
    """Refuse a key that two axes set, or an axis and an override."""
    set_by = dict.fromkeys(overridden, "an override")
    for axis in axes:
        locations = {each.name: each.location for option in axis for each in option}
        for name, location in locations.items():
            if name in set_by:
                raise document.error(location, f"{name} is also set by {set_by[name]}")
            set_by[name] = f"sweep.{location[1]}"


def _trial(sweep: Document, base: Document, assignments: list[_Assignment]) -> Trial:
    """Apply assignments to `base`, the `sweep` document without that section, and validate it."""
    document = Document(copy.deepcopy(base.data), dict(base.origins))
    # A whole section goes in before the keys inside it, which it would otherwise undo.
    for each in sorted(assignments, key=lambda each: each.name.count(".")):
        words = key_path(each.name)
        if not all(each.name.split(".")) or words[0] in ("sweep", "extends"):
            raise sweep.error(each.location, "expected the dotted name of a key of the fit")
        value = plain_data(each.value, _base_folder(sweep, each.location), tuple(words))
        document.set(words, value, sweep.origin(each.location) or "sweep")
    pairs = [(a.name, a.value) if a.match is None else ("file", a.match) for a in assignments]
    settings = json.loads(_to_json(dict(pairs)))
    config = checked("trial", document).config
    if any(callable(model.load) for model in config.models.values()):
        # A module cannot go by name, since a name stands for a function that returns the module.
        message = "a sweep takes a model as file.py:function or a .pt2 file"
        raise document.error(("models",), message)
    document.data = json.loads(_to_json(document.data))
    if not config.parameters:
        raise document.error(("parameters",), "nothing to fit; name a parameter")
    if ":" in config.render.device:
        message = "a sweep hands out the GPUs: say cuda, and choose them with CUDA_VISIBLE_DEVICES"
        raise document.error(("render", "device"), message)
    files = list(map(str, referenced_paths(document.data)))
    digest = hashlib.sha256(_to_json([config.model_dump(exclude_none=True), files]).encode())
    return Trial(settings, document, digest.hexdigest()[:12], config.render.device)


def _to_json(data: Any) -> str:
    return json.dumps(data, default=_serialize)


def _serialize(value: Any) -> Any:
    """Return an array as lists, and a function as the `module:name` that a worker can import."""
    if hasattr(value, "tolist"):
        return value.tolist()
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
        return f"{module}:{name}"
    raise InputError(f"a sweep's workers cannot import {value!r:.60}; name it as file.py:function")
