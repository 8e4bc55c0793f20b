"""The kinds of value that config keys hold, each with its check."""

import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from ..errors import suggestion

SEARCH = "search"
"""The `init` of a pose that has no start."""
Numbers = float | list[Any]
_SHAPE_WORDS = {(): "one number", (3,): "3 numbers", (3, 3): "a 3x3 matrix", (9, 3): "9 rows of 3"}


class KeyProblem(ValueError):
    """A fault that belongs to one key of the mapping that is being checked."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(pydantic.BaseModel):
    """A mapping in a config, with strict types and no unknown keys."""

    model_config = pydantic.ConfigDict(
        strict=True, allow_inf_nan=False, validate_default=True, defer_build=True, extra="forbid"
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        """Refuse unknown keys. An empty section, or an empty key, takes its defaults."""
        if not isinstance(data := {} if data is None else data, dict):
            return data
        for name in data:
            if name not in cls.model_fields:
                raise KeyProblem(name, f"unknown key; {suggestion(name, cls.model_fields)}")
        return {name: value for name, value in data.items() if value is not None}


def key(default: Any, description: str, **limits: Any) -> Any:
    """A key's default, or ... if it is required, and the words that the reference gives it."""
    return Field(default, description=description, **limits)


def _numbers(value: Any) -> Any:
    array = np.asarray(value, dtype=None if isinstance(value, np.ndarray) else object)
    plain = array.dtype != object or all(type(item) in (int, float) for item in array.flat)
    if not plain or not array.size or array.dtype.kind not in "iufO":
        expected = "a number, or lists of numbers of equal length"
        raise ValueError(f"expected {expected}, not {value!r:.60}")
    if not np.isfinite(array := array.astype(float)).all():
        raise ValueError("holds NaN or infinity")
    return array


def shaped(*shapes: tuple[int, ...]) -> Any:
    """Numbers in one of some shapes. A 3x3 matrix may also be nine numbers, row by row."""

    def check(value: Any) -> Any:
        array = _numbers(value)
        if array.shape == (9,) and (3, 3) in shapes:
            array = array.reshape(3, 3)
        if array.shape not in shapes:
            expected = " or ".join(_SHAPE_WORDS[shape] for shape in shapes)
            raise ValueError(f"expected {expected}, not shape {array.shape}")
        return array.tolist()

    return PlainValidator(check, json_schema_input_type=Numbers if () in shapes else list[Any])


def _array_or_file(value: Any) -> Any:
    if not isinstance(value, str):
        return _numbers(value)
    if not value.lower().endswith(".npy"):
        raise ValueError(f"expected numbers or a .npy file, not '{Path(value).name}'")
    return _existing(value)


def _start(value: Any) -> Any:
    return value if isinstance(value, str) and value == SEARCH else _array_or_file(value)


def _distortion(value: Any) -> Any:
    if len(numbers := _numbers(value).ravel()) > 8 and numbers[8:].any():
        raise ValueError("expected up to 8 numbers; thin prism and tilt terms are not supported")
    return numbers[:8].tolist()


def _folder(path: str) -> str:
    if not Path(path).is_dir():
        raise ValueError(f"{path}: no such folder")
    return path


def _bounds(value: Any) -> Any:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError("expected [low, high]; either may be null")
    open_ends = (-np.inf, np.inf)
    return [
        None if bound is None or np.array_equal(bound, end) else _numbers(bound).tolist()
        for bound, end in zip(value, open_ends, strict=True)
    ]


def _keypoints(value: Any) -> Any:
    table = _numbers(value)
    if table.ndim != 2 or table.shape[1] != 3 or (table[:, 0] % 1).any() or table[:, 0].min() < 0:
        raise ValueError("expected rows of [vertex, x, y], with vertices counted from 0")
    return table.tolist()


def _code(value: Any) -> Any:
    if callable(value):
        return value
    if not isinstance(value, str) or not (":" in value or value.endswith(".pt2")):
        expected = "module:function, file.py:function or a .pt2 file"
        raise ValueError(f"expected {expected}, not {value!r:.60}")
    return value


def _existing(path: str) -> str:
    if not Path(path).is_file():
        raise ValueError(f"{path}: no such file")
    return path


def positive(value: Any) -> Any:
    if np.min(value) <= 0:
        raise ValueError("must be above 0")
    return value


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f"unknown device '{name}'; expected auto, cpu, cuda or cuda:N")
    return name


Vector = Annotated[Any, shaped((3,))]
Matrix = Annotated[Any, shaped((3, 3))]
Values = Annotated[Any, PlainValidator(_array_or_file, json_schema_input_type=Numbers | str)]
Start = Annotated[Any, PlainValidator(_start, json_schema_input_type=Numbers | str)]
Distortion = Annotated[Any, PlainValidator(_distortion, json_schema_input_type=Numbers)]
File = Annotated[str, AfterValidator(_existing)]
Files = Annotated[str, AfterValidator(lambda path: path if "*" in path else _existing(path))]
Folder = Annotated[str, AfterValidator(_folder)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Side = Annotated[int, Field(ge=1, le=16384), BeforeValidator(_whole)]
FieldOfView = Annotated[float, Field(gt=0, lt=180)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Bounds = Annotated[Any, PlainValidator(_bounds, json_schema_input_type=list[Any])]
KeypointRows = Annotated[Any, PlainValidator(_keypoints, json_schema_input_type=list[list[float]])]
Code = Annotated[Any, PlainValidator(_code, json_schema_input_type=str)]
Device = Annotated[str, AfterValidator(_device)]
AtLeastOne = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
