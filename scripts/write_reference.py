"""Writes the schema's keys into the tables of docs/. Run it after changing the schema."""

import json
import re
from pathlib import Path

from rendopt.config.reference import ExperimentFile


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


if __name__ == "__main__":
    for page in (Path(__file__).parents[1] / "docs").glob("*.md"):
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
