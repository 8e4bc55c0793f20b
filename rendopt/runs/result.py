"""What a fit returns, and the same from a run folder."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..config import yaml_text
from ..displayable import Displayable
from ..errors import InputError, reading
from ..formats import load_mesh
from ..optim.records import Outcome
from ..reporting.curves import read_metrics
from ..scene.mesh import Mesh
from ..scene.scene import Scene
from .folder import FORMAT


@dataclass(frozen=True, kw_only=True)
class Result(Outcome, Displayable):
    parameters: dict[str, Tensor]
    """The best values found by dotted name, as in parameters.npz."""
    record: dict[str, Any]
    """All that result.json holds."""
    out: Path | None
    """The run folder."""
    scene: Scene | None = None
    """At those values. A result that was loaded from a folder has none."""

    def __repr__(self) -> str:
        loss = f"{self.first_loss:.3g} -> {self.final_loss:.3g}"
        return f"Result({self.status}, steps={self.steps}, loss={loss}, out={self.out})"

    @property
    def poses(self) -> dict[str, Tensor]:
        """Each object's 4x4 matrix from itself to the world."""
        return {name: torch.tensor(own["pose"]) for name, own in self.record["objects"].items()}

    @property
    def config(self) -> dict[str, Any]:
        """config.yaml as plain data."""
        with reading(path := self._folder / "config.yaml", "YAML file"):
            return dict(yaml_text.parse(path.read_bytes(), str(path))[0])

    @property
    def metrics(self) -> dict[str, Any]:
        """The columns of metrics.csv, as arrays."""
        return read_metrics(self._folder)

    @property
    def meshes(self) -> dict[str, Mesh]:
        """Each object in the world."""
        return {path.stem: load_mesh(path) for path in sorted(self._folder.glob("meshes/*.obj"))}

    @property
    def _folder(self) -> Path:
        if self.out is None:
            raise InputError("this fit wrote no run folder")
        return self.out


def load_result(folder: str | Path) -> Result:
    """Open a run folder. It needs none of the run's input files, and runs no code."""
    folder = Path(folder).expanduser()
    if (folder / "config.yaml").is_file() and not (folder / "result.json").exists():
        raise InputError(
            f"{folder} has no result yet; `rendopt resume` finishes a run that was cut off"
        )
    with reading(path := folder / "result.json", "result"):
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise InputError(f"format {record['format']} needs a later version of rendopt")
        losses = (
            math.nan if record["loss"][k] is None else record["loss"][k] for k in ("first", "final")
        )
        outcome = Outcome(
            record["status"],
            record["steps"],
            record["seconds"],
            next(losses),
            next(losses),
            record["message"],
        )
    with reading(path := folder / "parameters.npz", "NumPy file"), np.load(path) as arrays:
        values = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return Result(**vars(outcome), parameters=values, record=record, out=folder)
