"""The typed schema of scene and experiment files, from which docs/config.md takes its tables."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from ..errors import suggestion
from ..objectives.loss_names import LOSS_TARGETS
from ..rendering.capabilities import RENDERERS, unsupported
from ..scene.parameters import CAMERAS
from ..scene.settings import SHADINGS
from . import fields
from .fields import AtLeastOne, Count, File, KeyProblem, Section, Side, Vector, key, shaped
from .shading_schema import GlossKeys, LightConfig
from .view_schema import BackgroundConfig, OrbitConfig, Views


class ObjectConfig(GlossKeys):  # type: ignore[misc, valid-type]
    mesh: File | None = key(None, "An OBJ, PLY, STL, GLB or glTF file")
    shape: Literal["sphere", "box", "plane", "hull"] | None = key(
        None,
        "In place of `mesh`: a `sphere`, a `box` or a `plane` that faces +y, each from -1 to 1; or "
        "the `hull` of the views' masks",
    )
    texture: File | None = key(None, "An image that replaces the file's materials and colours")
    color: Vector | None = key(None, "A linear `[r, g, b]` from 0 to 1 that replaces them")
    translation: Vector = key([0, 0, 0], "In scene units")
    rotation: Annotated[Any, shaped((3,), (3, 3))] = key(
        [0, 0, 0], "Degrees about x, then y, then z; or a 3x3 matrix"
    )
    scale: Annotated[Any, shaped((), (3,)), AfterValidator(fields.positive)] = key(
        1, "One number, or one for each axis"
    )
    bop_id: Count | None = key(None, "Its `obj_id` in BOP's files. A mesh named `obj_N` has N")

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if (self.mesh is None) == (self.shape is None):
            raise ValueError("give either `mesh` or `shape`")
        if self.texture is not None and self.color is not None:
            raise KeyProblem("color", "give either `texture` or `color`")
        if not all(0 <= value <= 1 for value in self.color or ()):
            raise KeyProblem("color", "expected linear values from 0 to 1")
        return self


class RenderConfig(Section):
    renderer: Literal[*RENDERERS] = key("raster", "rendopt's own, or real `redner`")  # type: ignore[valid-type]
    shading: Literal[*SHADINGS] = key(  # type: ignore[valid-type]
        "albedo",
        "`albedo`; `normals`, the world normal as (n + 1) / 2; `lit`; or `pathtraced`, on redner",
    )
    samples: AtLeastOne = key(4, "For each pixel: 1, 4 or 16, or any number on redner")
    mip_bias: float = key(0.0, "Added to the rasteriser's mip level; -1 is twice as sharp")
    bounces: AtLeastOne = key(1, "For `pathtraced`; 1 is direct light with shadows")
    device: fields.Device = key(
        "auto",
        "`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one, with the `cuda` extra",
    )

    @model_validator(mode="after")
    def _within_the_renderer(self) -> Self:
        if problem := unsupported(self.renderer, self.shading, self.samples):
            raise KeyProblem(*problem)
        return self


def _file_safe(objects: dict[str, Any]) -> dict[str, Any]:
    """Names become parts of dotted names and of file names."""
    seen = {CAMERAS}
    for name in objects:
        if not re.fullmatch(r"\w([\w -]{0,58}\w)?", name):
            raise KeyProblem(name, "a name is up to 60 letters, digits, spaces, '_' and '-'")
        if name.casefold() in seen:
            raise KeyProblem(name, "this name is taken, if case is ignored")
        seen.add(name.casefold())
    return objects


Objects = Annotated[dict[str, ObjectConfig], Field(min_length=1), AfterValidator(_file_safe)]


def _enough_vertices(count: int) -> int:
    if count < 20:  # Fewer make hardly a closed shape, and leave no edge that may collapse.
        raise ValueError("must be at least 20")
    return count


class TargetConfig(Section):
    objects: Objects = key(..., "Changes to the scene's `objects`")


class ParameterConfig(Section):
    init: fields.Start | None = key(
        None,
        "The start: numbers, or a `.npy` file. A scalar fills the shape. For a pose, a rotation "
        "or a translation, `search` finds one. By default, the value as written",
    )
    lr: fields.Positive | None = key(
        None,
        "The learning rate. That of a light's intensity or coefficients can grow a hundredfold",
    )
    bounds: fields.Bounds | None = key(
        None,
        "`[low, high]`; each is a number, an array or `null`. By default colours, roughness and "
        "metalness stay within 0 to 1, and scale, focal length and intensity above 0. Rotations "
        "and poses take none",
    )
    smoothing: fields.Weight | None = key(
        None,
        "For `vertex_translation`: how far a step spreads, as a share of the mesh's diagonal; 0.05 "
        "if omitted. Less gives finer detail and risks flipped faces. For `texture`: how much a "
        "weakly seen texel follows its neighbours; 0.5 if omitted. 0 is plain Adam. With "
        "`remesh` it multiplies the usual smoothing, as `lr` does the usual step",
    )
    remesh: bool | None = key(
        None, "For `vertex_translation`: split, collapse and flip edges as the shape changes"
    )
    max_vertices: Annotated[AtLeastOne, AfterValidator(_enough_vertices)] | None = key(
        None,
        "With `remesh`: the most vertices. By default, what the views can place, up to 65,536",
    )

    @property
    def searches(self) -> bool:
        return isinstance(self.init, str) and self.init == fields.SEARCH


class CustomLoss(Section):
    function: fields.Code = key(..., "`module:name` or `file.py:name`, of `(rendering, scene)`")
    weight: fields.Weight = key(1.0, "What its value is multiplied by")


def _loss_kind(value: Any) -> str:
    return "<function>" if isinstance(value, dict | CustomLoss) else "<weight>"


def _known_losses(losses: Any) -> Any:
    """Check the names of the losses, and write out a function that is given without a weight."""
    if not isinstance(losses, dict):
        return losses
    whole = {
        k: {"function": v} if callable(v) or (isinstance(v, str) and ":" in v) else v
        for k, v in losses.items()
    }
    for name, value in whole.items():
        if not isinstance(value, dict) and name not in LOSS_TARGETS:
            raise KeyProblem(name, f"unknown loss; {suggestion(name, LOSS_TARGETS)}")
        is_taken = name in (*LOSS_TARGETS, "step", "stage", "seconds", "loss")
        if isinstance(value, dict) and (is_taken or not name.isidentifier()):
            rule = "a loss of your own needs a new name, of letters, digits and '_'"
            raise KeyProblem(name, rule)
    return whole


_Loss = Annotated[fields.Weight, Tag("<weight>")] | Annotated[CustomLoss, Tag("<function>")]
Losses = Annotated[
    dict[str, Annotated[_Loss, Discriminator(_loss_kind)]],
    BeforeValidator(_known_losses, json_schema_input_type=dict[str, float | str | CustomLoss]),
]


class ModelConfig(Section):
    load: fields.Code = key(
        ...,
        "A `torch.export` file, or `module:function` or `file.py:function` that returns a module. "
        "In Python, also a module itself. rendopt uses a frozen copy",
    )
    code: fields.Values = key(
        ..., "Its input as written, which is `NAME.code`: numbers, or a `.npy` file"
    )
    drives: str = key(
        ...,
        "The parameter that its output sets. A batch of one is dropped, a texture may have its "
        "channels first, and vertices may be flat",
    )


class StageConfig(Section):
    parameters: Annotated[list[str], Field(min_length=1)] | None = key(
        None, "Names from the top-level `parameters`. By default, all"
    )
    resolution: fields.Positive | None = key(
        None,
        "A share of the full size or, above 1, the longer side. By default, coarse to fine",
    )
    losses: Losses | None = key(None, "This stage's losses. By default, the top level's")
    steps: Count | None = key(None, "By default, an even share of what the other stages leave")
    batch: AtLeastOne | None = key(None, "Views for each step. By default, the top level's")
    polish: bool = key(False, "Whether this stage [polishes](shape.md#polishing) remeshed objects")


class BakeConfig(Section):
    """A last stage, which unwraps each object whose vertices were fitted and fits its texture."""

    size: Side = key(1024, "The texture's side")
    steps: Count = key(60, "Taken out of the top-level `steps`, if those are given")


class Config(Section):
    objects: Objects = key(..., "By name: up to 60 letters, digits, spaces, `_` and `-`")
    views: Views = Field(
        default_factory=OrbitConfig,
        description="A list, an orbit or a data set. By default, one view that frames the scene",
    )
    background: BackgroundConfig | None = key(None, "Masks from a plain background")
    held_out: list[Count] = key([], "Views, counted from 0, that are scored and not fitted")
    render: RenderConfig = Field(default_factory=RenderConfig, description="How to render")
    lights: Annotated[dict[str, LightConfig], AfterValidator(_file_safe)] = key({}, "By name")
    models: Annotated[dict[str, ModelConfig], AfterValidator(_file_safe)] = key(
        {}, "Networks that set a parameter from a code, by name"
    )
    values: dict[str, fields.Values] = key(
        {}, "Parameters that are set and not fitted, by dotted name: numbers, or a `.npy` file"
    )
    target: TargetConfig | None = key(
        None,
        "What the views without files show. By default, the scene as written, without `values`",
    )
    parameters: dict[str, ParameterConfig] = key({}, "What is fitted, by dotted name")
    align: bool | None = key(
        None,
        "Whether objects and cameras are first aligned to the pictures. By default they are on "
        "photos, unless `losses` or `stages` is given",
    )
    track: bool | None = key(
        None,
        "Whether each frame of a sequence starts from the last. By default it does, but for a "
        "search in a BOP scene",
    )
    losses: Losses | None = key(
        None, "Weights by name. By default, from the targets that are there"
    )
    stages: Annotated[list[StageConfig], Field(min_length=1)] | None = key(
        None, "Fits that run in order, each from where the last ended"
    )
    bake: BakeConfig | None = key(None, "A texture for each fitted shape; `{}` takes the defaults")
    batch: AtLeastOne | None = key(
        None, "How many views each step renders, drawn at random. Such a fit takes all its steps"
    )
    steps: Count = key(200, "The most steps to take, over all stages, for each frame")
    early_stop: bool = key(True, "Whether to end once the loss stops falling")
    coarse_to_fine: bool = key(True, "Whether to start on smaller images, with wider smoothing")
    seed: Annotated[Count, Field(lt=2**63)] = key(0, "For redner's noise and torch's generator")
    tensorboard: bool = key(False, "Whether to log the losses for TensorBoard too")
    sweep: dict[str, Any] | None = key(None, "The trials of `rendopt sweep`, which `fit` ignores")

    @property
    def planned_stages(self) -> list[StageConfig]:
        return self.stages or [StageConfig()]

    @property
    def loss_names(self) -> set[str]:
        """The losses that any stage is given. Those that are left to the default are not named."""
        return {name for stage in self.planned_stages for name in stage.losses or self.losses or ()}

    def stage_parameters(self, stage: StageConfig) -> list[str]:
        """The parameters that a stage fits. Polishing moves only the vertices that are remeshed."""
        names = stage.parameters or self.parameters
        return [name for name in names if not stage.polish or self.parameters[name].remesh]

    def stage_steps(self, spent: int = 0) -> list[int]:
        """The steps of each stage and then of baking, once alignment has `spent` some.

        Stages without `steps` share what the others leave, of which baking takes at most a third.
        If they ask for more than there is, all shrink alike.
        """
        asked = self._asked_steps
        budget = self.steps - spent
        if None in asked and self.bake is not None:
            asked[-1] = min(self.bake.steps, budget // 3)
        share = max(budget - sum(filter(None, asked)), 0) // max(asked.count(None), 1)
        steps = [share if count is None else count for count in asked]
        return steps if sum(steps) <= budget else [count * budget // sum(steps) for count in steps]

    @property
    def _asked_steps(self) -> list[int | None]:
        baking = [] if self.bake is None else [self.bake.steps]
        return [*(stage.steps for stage in self.planned_stages), *baking]

    @model_validator(mode="after")
    def _room_for_stages(self) -> Self:
        """Unless `steps` is given, it holds all the stages, with 200 for those that give none."""
        if "steps" not in self.model_fields_set:
            shared = self.steps if None in self._asked_steps else 0
            self.steps = sum(filter(None, self._asked_steps)) + shared
        return self
