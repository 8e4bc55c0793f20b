"""The typed schema of scene and experiment files. docs/config.md describes every key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    model_validator,
)

from .. import names
from ..errors import suggestion


class KeyProblem(ValueError):
    """A fault that belongs to one key of the mapping that is being checked."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _numbers(value: Any) -> Any:
    array = np.asarray(value, dtype=None if isinstance(value, np.ndarray) else object)
    plain = array.dtype != object or all(type(item) in (int, float) for item in array.flat)
    if not plain or not array.size or array.dtype.kind not in "iufO":
        raise ValueError(
            f"expected a number, or lists of numbers of equal length, not {value!r:.60}"
        )
    if not np.isfinite(array := array.astype(float)).all():
        raise ValueError("holds NaN or infinity")
    return array


def _shaped(*shapes: tuple[int, ...]) -> Any:
    """Numbers in one of some shapes. A 3x3 matrix may also be nine numbers, row by row."""

    def check(value: Any) -> Any:
        array = _numbers(value)
        if array.shape == (9,) and (3, 3) in shapes:
            array = array.reshape(3, 3)
        if array.shape not in shapes:
            words = {
                (): "one number",
                (3,): "3 numbers",
                (3, 3): "a 3x3 matrix",
                (9, 3): "9 rows of 3",
            }
            expected = " or ".join(words[shape] for shape in shapes)
            raise ValueError(f"expected {expected}, not shape {array.shape}")
        return array.tolist()

    return PlainValidator(check)


def _array_or_file(value: Any) -> Any:
    if not isinstance(value, str):
        return _numbers(value)
    if not value.lower().endswith(".npy"):
        raise ValueError(f"expected numbers or a .npy file, not '{Path(value).name}'")
    return _existing(value)


def _bounds(value: Any) -> Any:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError("expected [low, high]; either may be null")
    open_ends = (-np.inf, np.inf)
    return [
        None if bound is None or np.array_equal(bound, end) else _numbers(bound).tolist()
        for bound, end in zip(value, open_ends, strict=True)
    ]


def _existing(path: str) -> str:
    if not Path(path).is_file():
        raise ValueError(f"{path}: no such file")
    return path


def _positive(value: Any) -> Any:
    if np.min(value) <= 0:
        raise ValueError("must be above 0")
    return value


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f"unknown device '{name}'; expected auto, cpu, cuda or cuda:N")
    return name


Vector = Annotated[Any, _shaped((3,))]
Matrix = Annotated[Any, _shaped((3, 3))]
Values = Annotated[Any, PlainValidator(_array_or_file)]
File = Annotated[str, AfterValidator(_existing)]
Count = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Side = Annotated[Count, Field(ge=1, le=16384)]
FieldOfView = Annotated[float, Field(gt=0, lt=180)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(
        strict=True, allow_inf_nan=False, validate_default=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        """Refuse unknown keys. An empty section, or an empty key, takes its defaults."""
        if not isinstance(data := {} if data is None else data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise KeyProblem(key, f"unknown key; {suggestion(key, cls.model_fields)}")
        return {key: value for key, value in data.items() if value is not None}


class ObjectConfig(Section):
    mesh: File | None = None
    shape: Literal["sphere", "box", "plane"] | None = None
    texture: File | None = None
    color: Vector | None = None
    roughness: Share | None = None
    metalness: Share | None = None
    translation: Vector = [0, 0, 0]
    rotation: Annotated[Any, _shaped((3,), (3, 3))] = [0, 0, 0]
    scale: Annotated[Any, _shaped((), (3,)), AfterValidator(_positive)] = 1

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if (self.mesh is None) == (self.shape is None):
            raise ValueError("give either `mesh` or `shape`")
        if self.texture is not None and self.color is not None:
            raise KeyProblem("color", "give either `texture` or `color`")
        if not all(0 <= value <= 1 for value in self.color or ()):
            raise KeyProblem("color", "expected linear values from 0 to 1")
        return self


class MatrixCamera(Section):
    K: Matrix
    R: Matrix = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    t: Vector = [0, 0, 0]
    orthographic: bool = False
    width: Side | None = None
    height: Side | None = None


class LookAtCamera(Section):
    position: Vector
    look_at: Vector = [0, 0, 0]
    up: Vector = [0, 1, 0]
    fov: FieldOfView = 45
    extent: Positive | None = None
    width: Side | None = None
    height: Side | None = None


def _camera_kind(value: Any) -> str:
    keys = value if isinstance(value, dict) else vars(value) if isinstance(value, Section) else ()
    return "<matrix>" if any(key in keys for key in ("K", "R", "t")) else "<look-at>"


class ViewConfig(Section):
    camera: Annotated[
        Annotated[MatrixCamera, Tag("<matrix>")] | Annotated[LookAtCamera, Tag("<look-at>")],
        Discriminator(_camera_kind),
    ]
    image: File | None = None
    mask: File | None = None
    depth: File | None = None
    depth_scale: Positive = 1.0


class OrbitConfig(Section):
    orbit: Annotated[Count, Field(ge=1)] = 1
    width: Side = 512
    height: Side = 512
    fov: FieldOfView = 45
    orthographic: bool = False
    elevation: Annotated[
        list[Annotated[float, Field(gt=-90, lt=90)]],
        BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
        Field(min_length=1),
    ] = [20, -20]


class LightConfig(Section):
    type: Literal["ambient", "directional", "point", "spot", "harmonic", "area", "environment"]
    intensity: Annotated[Any, _shaped((), (3,))] | None = None
    position: Vector | None = None
    direction: Vector | None = None
    exponent: Weight | None = None
    falloff: bool | None = None
    coefficients: Annotated[Any, _shaped((9, 3))] | None = None
    size: Positive | None = None
    image: File | None = None

    @model_validator(mode="after")
    def _keys_of_its_type(self) -> Self:
        extras = {"spot": ("exponent", "falloff"), "area": ("size",), "environment": ("image",)}
        keys = ("type", *names.LIGHT_KINDS[self.type], *extras.get(self.type, ()))
        for key in type(self).model_fields:
            given = getattr(self, key) is not None
            if given and key not in keys:
                raise KeyProblem(key, f"type {self.type} takes only {', '.join(keys[1:])}")
            if not given and key in keys and key not in ("intensity", "exponent", "falloff"):
                raise KeyProblem(key, f"type {self.type} needs this key")
        if self.direction is not None and not any(self.direction):
            raise KeyProblem("direction", "cannot be zero")
        return self


class RenderConfig(Section):
    renderer: Literal["raster", "redner"] = "raster"
    shading: Literal["albedo", "normals", "lit", "pathtraced"] = "albedo"
    samples: Annotated[Count, Field(ge=1)] = 4
    mip_bias: float = 0.0
    bounces: Annotated[Count, Field(ge=1)] = 1
    device: Annotated[str, AfterValidator(_device)] = "auto"

    @model_validator(mode="after")
    def _within_the_renderer(self) -> Self:
        if self.renderer == "raster" and self.samples not in (1, 4, 16):
            raise KeyProblem("samples", f"must be 1, 4 or 16, not {self.samples}")
        if self.renderer == "raster" and self.shading == "pathtraced":
            raise KeyProblem("shading", "path tracing needs `renderer: redner`")
        return self


def _file_safe(objects: dict[str, Any]) -> dict[str, Any]:
    """Names become parts of dotted names and of file names."""
    seen = {names.CAMERAS}
    for name in objects:
        if not re.fullmatch(r"\w([\w -]{0,58}\w)?", name):
            raise KeyProblem(name, "a name is up to 60 letters, digits, spaces, '_' and '-'")
        if name.casefold() in seen:
            raise KeyProblem(name, "this name is taken, if case is ignored")
        seen.add(name.casefold())
    return objects


Objects = Annotated[dict[str, ObjectConfig], Field(min_length=1), AfterValidator(_file_safe)]


class TargetConfig(Section):
    objects: Objects


class ParameterConfig(Section):
    init: Values | None = None
    lr: Positive | None = None
    bounds: Annotated[Any, PlainValidator(_bounds)] | None = None
    smoothing: Weight | None = None
    remesh: Literal[False] | None = None


class LossConfig(Section):
    color: Weight = 0
    mask: Weight = 0
    depth: Weight = 0
    normal: Weight = 0


class Config(Section):
    objects: Objects
    views: Annotated[
        Annotated[list[ViewConfig], Field(min_length=1), Tag("<list>")]
        | Annotated[OrbitConfig, Tag("<orbit>")],
        Discriminator(lambda value: "<list>" if isinstance(value, list) else "<orbit>"),
    ] = Field(default_factory=OrbitConfig)
    render: RenderConfig = Field(default_factory=RenderConfig)
    lights: Annotated[dict[str, LightConfig], AfterValidator(_file_safe)] = {}
    values: dict[str, Values] = {}
    target: TargetConfig | None = None
    parameters: dict[str, ParameterConfig] = {}
    losses: LossConfig | None = None
    steps: Count = 200
    early_stop: bool = True
    coarse_to_fine: bool = True
    seed: Annotated[Count, Field(lt=2**63)] = 0
