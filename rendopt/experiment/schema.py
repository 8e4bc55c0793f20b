"""The typed schema of scene and experiment files. docs/config.md describes every key."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from .. import names
from ..errors import suggestion
from .fields import (
    AtLeastOne,
    Bounds,
    Code,
    Count,
    Device,
    FieldOfView,
    File,
    KeypointRows,
    KeyProblem,
    Matrix,
    Positive,
    Share,
    Side,
    Values,
    Vector,
    Weight,
    positive,
    shaped,
)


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
    rotation: Annotated[Any, shaped((3,), (3, 3))] = [0, 0, 0]
    scale: Annotated[Any, shaped((), (3,)), AfterValidator(positive)] = 1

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
    normal: File | None = None
    keypoints: dict[str, KeypointRows] | None = None


class OrbitConfig(Section):
    orbit: AtLeastOne = 1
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
    intensity: Annotated[Any, shaped((), (3,))] | None = None
    position: Vector | None = None
    direction: Vector | None = None
    exponent: Weight | None = None
    falloff: bool | None = None
    coefficients: Annotated[Any, shaped((9, 3))] | None = None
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
    samples: AtLeastOne = 4
    mip_bias: float = 0.0
    bounces: AtLeastOne = 1
    device: Device = "auto"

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
    bounds: Bounds | None = None
    smoothing: Weight | None = None
    remesh: Literal[False] | None = None


class CustomLoss(Section):
    function: Code
    weight: Weight = 1.0


def _loss_kind(value: Any) -> str:
    return "<function>" if isinstance(value, dict | CustomLoss) else "<weight>"


def _known_losses(losses: Any) -> Any:
    """A function may be given without a weight."""
    if not isinstance(losses, dict):
        return losses
    whole = {
        k: {"function": v} if callable(v) or (isinstance(v, str) and ":" in v) else v
        for k, v in losses.items()
    }
    for name, value in whole.items():
        if not isinstance(value, dict) and name not in names.LOSS_TARGETS:
            raise KeyProblem(name, f"unknown loss; {suggestion(name, names.LOSS_TARGETS)}")
        if isinstance(value, dict) and (
            name in names.LOSS_TARGETS
            or name in ("step", "stage", "seconds", "loss")
            or not name.isidentifier()
        ):
            raise KeyProblem(
                name, "a loss of your own needs a new name, of letters, digits and '_'"
            )
    return whole


Losses = Annotated[
    dict[
        str,
        Annotated[
            Annotated[Weight, Tag("<weight>")] | Annotated[CustomLoss, Tag("<function>")],
            Discriminator(_loss_kind),
        ],
    ],
    BeforeValidator(_known_losses),
]


class ModelConfig(Section):
    load: Code
    code: Values
    drives: str


class StageConfig(Section):
    parameters: Annotated[list[str], Field(min_length=1)] | None = None
    resolution: Positive | None = None
    losses: Losses | None = None
    steps: Count | None = None
    batch: AtLeastOne | None = None


class Config(Section):
    objects: Objects
    views: Annotated[
        Annotated[list[ViewConfig], Field(min_length=1), Tag("<list>")]
        | Annotated[OrbitConfig, Tag("<orbit>")],
        Discriminator(lambda value: "<list>" if isinstance(value, list) else "<orbit>"),
    ] = Field(default_factory=OrbitConfig)
    render: RenderConfig = Field(default_factory=RenderConfig)
    lights: Annotated[dict[str, LightConfig], AfterValidator(_file_safe)] = {}
    models: Annotated[dict[str, ModelConfig], AfterValidator(_file_safe)] = {}
    values: dict[str, Values] = {}
    target: TargetConfig | None = None
    parameters: dict[str, ParameterConfig] = {}
    losses: Losses | None = None
    stages: Annotated[list[StageConfig], Field(min_length=1)] | None = None
    batch: AtLeastOne | None = None
    steps: Count = 200
    early_stop: bool = True
    coarse_to_fine: bool = True
    seed: Annotated[Count, Field(lt=2**63)] = 0
    tensorboard: bool = False
    sweep: dict[str, Any] | None = None

    @property
    def planned_stages(self) -> list[StageConfig]:
        return self.stages or [StageConfig()]

    @property
    def stage_steps(self) -> list[int]:
        """Stages without `steps` share what the others leave. All shrink alike to fit `steps`."""
        given = [stage.steps for stage in self.planned_stages]
        spare = max(self.steps - sum(filter(None, given)), 0) // max(given.count(None), 1)
        steps = [spare if own is None else own for own in given]
        return (
            steps if sum(steps) <= self.steps else [own * self.steps // sum(steps) for own in steps]
        )

    @model_validator(mode="after")
    def _room_for_stages(self) -> Self:
        """Unless `steps` is given, it holds all the stages, with 200 for those that give none."""
        given = [stage.steps for stage in self.planned_stages]
        if "steps" not in self.model_fields_set:
            self.steps = sum(filter(None, given)) + self.steps * (None in given)
        return self
