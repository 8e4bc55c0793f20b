"""The schema for others to read: as JSON Schema for editors, and as tables for the manual."""

import json
import re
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


def with_tables(page: str) -> str:
    """A page of the manual, with the table after each ``<!-- keys of NAME -->`` made anew."""
    schema = ExperimentFile.model_json_schema()
    sections = schema["$defs"] | {"Config": schema}

    def table(marker: re.Match[str]) -> str:
        rows = ["| Key | Default | Meaning |", "| --- | --- | --- |"]
        for section in (sections[name] for name in marker[2].split(", ")):
            for name, key in section["properties"].items():
                default = "required" if name in section.get("required", ()) else ""
                if key.get("default") not in (None, {}, []):
                    default = "`{}`".format(json.dumps(key["default"]).strip('"'))
                rows.append(f"| `{name}` | {default} | {key['description'].rstrip('.')} |")
        return "\n".join([marker[1], *rows, ""])

    return re.sub(r"(<!-- keys of (.+) -->)\n(?:\|.*\n)*", table, page)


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
