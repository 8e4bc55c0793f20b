"""The parts of the schema that are made from the light classes and the material slots."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, create_model, model_validator

from ..scene.lights import LIGHT_TYPES, light_class, quantities
from ..scene.material import GLOSS_SLOTS
from .fields import File, KeyProblem, Positive, Section, Share, Vector, Weight, key, shaped

_FACTOR: Any = Share | None, key(None, "From 0 to 1. By default, the file's")
GlossKeys = create_model("Gloss", __base__=Section, **{s.constant: _FACTOR for s in GLOSS_SLOTS})
"""The keys that an object has for the slots other than its base colour."""

_FORMS: dict[str, Any] = {
    "color": Annotated[Any, shaped((), (3,))],
    "point": Vector,
    "direction": Vector,
    "harmonics": Annotated[Any, shaped((9, 3))],
    "number": Weight,
    "length": Positive,
    "flag": bool,
    "image": File,
}
"""What a config may give for each `Quantity.form`."""


class LightSection(Section):
    type: str

    @model_validator(mode="after")
    def _keys_of_its_type(self) -> Self:
        taken = quantities(light_class(self.type))
        for name in sorted(self.model_fields_set - {"type", *taken}):
            raise KeyProblem(name, f"type {self.type} takes only {', '.join(taken)}")
        for name, quantity in taken.items():
            value = getattr(self, name)
            if value is None and quantity.required:
                raise KeyProblem(name, f"type {self.type} needs this key")
            if value is not None and quantity.form == "direction" and not any(value):
                raise KeyProblem(name, "cannot be zero")
        return self


@cache
def _section(*names: str) -> type[LightSection]:
    """One section with the keys of all these types. A key has the same form in each."""
    keys: Any = {"type": (Literal[names], key(..., "Decides which of the other keys it takes"))}
    for light in map(light_class, names):
        for name, quantity in quantities(light).items():
            keys[name] = _FORMS[quantity.form] | None, key(None, quantity.description)
    return create_model("LightConfig", __base__=LightSection, **keys)


def _light(value: Any) -> LightSection:
    return _section(*LIGHT_TYPES).model_validate(value)


LightConfig = Annotated[Any, PlainValidator(_light, json_schema_input_type=_section(*LIGHT_TYPES))]
