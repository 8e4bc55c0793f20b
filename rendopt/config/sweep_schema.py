"""The typed schema of a file's `sweep:` section."""

from typing import Annotated, Any

from pydantic import AfterValidator, Discriminator, Field, Tag

from .fields import AtLeastOne, Count, Section


def _starred(pattern: str) -> str:
    if "*" not in pattern:
        raise ValueError("expected a path with `*` where the files' names differ")
    return pattern


class SweepConfig(Section):
    """The trials of `rendopt sweep`: every combination of what these keys give."""

    files: dict[str, Annotated[str, AfterValidator(_starred)]] = Field(
        {},
        description="Dotted keys, each with a path that holds `*`. There is a trial for each match "
        "of the first path, and the other paths take the same text for their `*`.",
    )
    settings: list[dict[str, Any]] = Field(
        [], description="A list of trials, each a mapping from dotted keys to values."
    )
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, description="Dotted keys, each with the list of values that it takes."
    )
    seeds: (
        Annotated[
            Annotated[AtLeastOne, Tag("<count>")]
            | Annotated[list[Count], Field(min_length=1), Tag("<list>")],
            Discriminator(lambda value: "<list>" if isinstance(value, list) else "<count>"),
        ]
        | None
    ) = Field(None, description="The values of `seed`: a list, or how many, counted from 0.")
