"""Writes the schema's keys into the tables of docs/. Run it after changing the schema."""

from pathlib import Path

from rendopt.config.reference import with_tables

for page in (Path(__file__).parents[1] / "docs").glob("*.md"):
    page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
