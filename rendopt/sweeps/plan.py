"""Turns a `sweep:` section into trials, and checks every one. Nothing here needs torch."""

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

from ..config.documents import Document, load_document, plain_data, resolved_path
from ..config.experiment import Source, checked, explain
from ..config.sweep_schema import SweepConfig
from ..config.yaml_text import Keys
from ..errors import InputError
from . import paths

MOST_TRIALS = 100_000


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    """What sets it apart from the others, as the user wrote it."""
    document: Document
    """Its whole experiment, in data that JSON can hold."""
    key: str
    """The same for two trials only if they would do the same."""
    device: str


@dataclass(frozen=True)
class _Change:
    name: str
    value: Any
    place: Keys
    shown: Any = None


def plan(source: Source, overrides: Sequence[str], settings: Mapping[str, Any]) -> list[Trial]:
    if not isinstance(source, str | Path | Mapping):
        raise InputError(f"expected the path of a YAML file or a dict, not {type(source).__name__}")
    document = load_document(source)
    for override in overrides:
        document.override(override)
    for key, value in settings.items():
        document.set([key], value, f"argument '{key}'")
    axes = list(_axes(document, _section(document)))
    if (count := math.prod(map(len, axes))) > MOST_TRIALS:
        raise document.error(("sweep",), f"{count:,} trials are more than {MOST_TRIALS:,}")
    _check_overlap(document, axes, [*(o.partition("=")[0].strip() for o in overrides), *settings])
    base = Document(
        {key: value for key, value in document.data.items() if key != "sweep"},
        {keys: origin for keys, origin in document.origins.items() if keys[:1] != ("sweep",)},
    )
    trials: dict[str, Trial] = {}
    for choices in itertools.product(*axes):
        trial = _trial(document, base, list(itertools.chain(*choices)))
        trials.setdefault(trial.key, trial)
    return list(trials.values())


def _section(document: Document) -> SweepConfig:
    try:
        section = SweepConfig.model_validate(document.data.get("sweep"))
    except ValidationError as error:
        keys, message = explain(error.errors()[0])
        raise document.error(("sweep", *keys), message) from None
    if not (section.files or section.settings or section.grid or section.seeds):
        example = "sweep: {grid: {render.samples: [1, 4]}}"
        raise document.error(("sweep",), f"nothing to sweep; name some values, as in `{example}`")
    return section


def _axes(document: Document, section: SweepConfig) -> Iterator[list[list[_Change]]]:
    """Each is a list of choices, and a choice is some changes."""
    if section.files:
        yield _files(document, section.files)
    if section.settings:
        yield [
            [_Change(name, value, ("sweep", "settings", k, name)) for name, value in own.items()]
            for k, own in enumerate(section.settings)
        ]
    for name, values in section.grid.items():
        yield [[_Change(name, value, ("sweep", "grid", name))] for value in values]
    if seeds := section.seeds:
        own = range(min(seeds, MOST_TRIALS + 1)) if isinstance(seeds, int) else seeds
        yield [[_Change("seed", seed, ("sweep", "seeds"))] for seed in own]


def _files(document: Document, patterns: dict[str, str]) -> list[list[_Change]]:
    """The first `*` of each pattern stands for a trial's name. Later ones are left for the fit."""
    parts = {}
    for key, pattern in patterns.items():
        head, _, tail = pattern.replace("\\", "/").partition("*")
        start = resolved_path(_folder(document, ("sweep", "files", key)), head + "*")
        parts[key] = str(start)[:-1], tail
    first, *others = parts
    head, tail = parts[first]
    ending = ".*".join(map(re.escape, str(Path("_" + tail))[1:].split("*")))
    names = {
        match[1]
        for path in paths.matches(Path(f"{head}*{tail}"))
        if (match := re.fullmatch(f"{re.escape(head)}(.*?){ending}", str(path), re.DOTALL))
    }
    # `*.png` also matches the masks of `*_mask.png`, which are no trials of their own.
    companions = {name.join(parts[key]) for name in names for key in others}
    kept = [
        name
        for name in sorted(names)
        if (own := name.join(parts[first])) not in companions
        or any(own == name.join(parts[key]) for key in others)
    ]
    if not kept:
        raise document.error(("sweep", "files", first), f"nothing matches {head}*{tail}")
    return [
        [_Change(key, name.join(parts[key]), ("sweep", "files", key), name) for key in parts]
        for name in kept
    ]


def _folder(document: Document, place: Keys) -> Path:
    """Where the paths at a place start: beside the file that set it, or in the working folder."""
    line = re.fullmatch(r"(.*):\d+", document.origins.get(place, ""), re.DOTALL)
    return Path(line[1]).parent if line else Path()


def _check_overlap(document: Document, axes: list[list[list[_Change]]], given: list[str]) -> None:
    taken = dict.fromkeys(given, "an override")
    for axis in axes:
        own = {change.name: change.place for choice in axis for change in choice}
        for name, place in own.items():
            if name in taken:
                raise document.error(place, f"{name} is also set by {taken[name]}")
        taken |= {name: f"sweep.{place[1]}" for name, place in own.items()}


def _trial(document: Document, base: Document, changes: list[_Change]) -> Trial:
    own, settings = Document(copy.deepcopy(base.data), dict(base.origins)), {}
    # A whole section goes in before the keys inside it, which it would otherwise undo.
    for change in sorted(changes, key=lambda change: change.name.count(".")):
        words = change.name.split(".")
        if not all(words) or words[0] in ("sweep", "extends"):
            raise document.error(change.place, "expected the dotted name of a key of the fit")
        if words[0] in ("parameters", "values") and len(words) > 2:
            words[1:3] = [".".join(words[1:3])]
        value = plain_data(change.value, _folder(document, change.place), tuple(words))
        own.set(words, value, document.origin(change.place) or "sweep")
    for change in changes:
        if change.shown is None:
            settings[change.name] = json.loads(_text(change.value))
        else:
            settings["file"] = change.shown
    config = checked("trial", own).config
    if any(callable(model.load) for model in config.models.values()):
        # By name, a model is a function that makes one, which this callable is not.
        raise own.error(("models",), "a sweep takes a model as file.py:function or a .pt2 file")
    own.data = json.loads(_text(own.data))
    if not config.parameters:
        raise own.error(("parameters",), "nothing to fit; name a parameter")
    if ":" in config.render.device:
        message = "a sweep hands out the GPUs: say cuda, and choose them with CUDA_VISIBLE_DEVICES"
        raise own.error(("render", "device"), message)
    identity = _text([config.model_dump(exclude_none=True), list(map(str, paths.named(own.data)))])
    key = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return Trial(settings, own, key, config.render.device)


def _text(data: Any) -> str:
    return json.dumps(data, default=_portable)


def _portable(value: Any) -> Any:
    """An array as lists, and a function as the name by which a worker can import it."""
    if hasattr(value, "tolist"):
        return value.tolist()
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not value:
        raise InputError(
            f"a sweep's workers cannot import {value!r:.60}; name it as file.py:function"
        )
    return f"{module}:{name}"
