"""Keeps a run's warnings for result.json, and in warnings.json for a run that is resumed."""

from pathlib import Path

from ..reporting.files import read_json
from .folder import write_json


class WarningLog:
    """The distinct warnings of one run, in the order in which they came."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._path: Path | None = None

    def add(self, message: str) -> None:
        if message not in self.messages:
            self.messages.append(message)
            self._save()

    def keep_in(self, folder: Path) -> None:
        """Take in the warnings that a run folder has already, and from now on write them there."""
        self._path = folder / "warnings.json"
        earlier = (read_json(self._path) or {}).get("warnings", [])
        self.messages[:] = dict.fromkeys([*earlier, *self.messages])
        self._save()

    def _save(self) -> None:
        if self._path is not None and self.messages:
            write_json(self._path, {"warnings": self.messages})
