"""Loads the models and losses that an experiment names. This runs the user's code."""

import copy
import importlib
import runpy
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, reading
from ..inputs import note


def function(reference: Any) -> Any:
    """A callable as it is, or the one that `module:name` or `file.py:name` stands for."""
    if callable(reference):
        return reference
    place, _, name = reference.rpartition(":")
    if is_file := place.endswith(".py"):
        note(Path(place))
    try:
        found = runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except Exception as error:
        raise InputError(f"cannot import {place}: {type(error).__name__}: {error}") from error
    if not callable(found.get(name)):
        raise InputError(f"{place} has no function '{name}'")
    return found[name]


def model(reference: Any, device: torch.device) -> Any:
    """A frozen copy of a module, of a `torch.export` file, or of what a function returns."""
    if isinstance(reference, str) and reference.endswith(".pt2"):
        with reading(Path(reference), "torch.export file"):
            return torch.export.load(reference).module().requires_grad_(False).to(device)
    made = reference if callable(reference) else function(reference)()
    if not callable(made):
        actual = type(made).__name__
        raise InputError(f"{reference} must return a module or a function, not {actual}")
    if not isinstance(made, torch.nn.Module):
        return made
    made = copy.deepcopy(made).requires_grad_(False).to(device)
    for part in made.modules():  # As `eval` does, which an exported module refuses.
        part.training = False
    return made


def reference_to(callable_object: Any) -> str:
    """How a config names a callable given in Python. It loads again only if it is importable."""
    named = callable_object if hasattr(callable_object, "__qualname__") else type(callable_object)
    return f"{named.__module__}:{named.__qualname__}" + ("" if named is callable_object else "()")
