"""The schema as JSON Schema, for editors."""

from typing import Any

from pydantic import Field

from .schema import Config
from .sweep_schema import SweepConfig


class ExperimentFile(Config):
    """A rendopt scene or experiment."""

    extends: str | None = Field(None, description="A file to start from, and merge this one over")
    sweep: SweepConfig | None = Field(None, description=Config.model_fields["sweep"].description)  # type: ignore[assignment]


def json_schema() -> dict[str, Any]:
    """A file may be merged over another, so no key is required and any may be null."""
    schema = _lenient(ExperimentFile.model_json_schema())
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _lenient(node: Any) -> Any:
    """A JSON Schema in which no key is required, and every value may be null."""
    if isinstance(node, list):
        return [_lenient(item) for item in node]
    if not isinstance(node, dict):
        return node
    made = {}
    for name, value in node.items():
        if name in ("properties", "$defs"):
            wrap = _nullable if name == "properties" else _lenient
            made[name] = {key: wrap(item) for key, item in value.items()}
        elif name == "additionalProperties" and isinstance(value, dict):
            made[name] = _nullable(value)
        elif name not in ("required", "title"):
            made["anyOf" if name == "oneOf" else name] = _lenient(value)
    return made


def _nullable(node: dict[str, Any]) -> dict[str, Any]:
    inner = _lenient(node)
    outer = {name: inner.pop(name) for name in ("description", "default") if name in inner}
    options = inner["anyOf"] if inner.keys() == {"anyOf"} else [inner]
    null = {"type": "null"}
    return outer | {"anyOf": [*(option for option in options if option != null), null]}
