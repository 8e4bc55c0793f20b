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
from ..errors import InputError, reading
from ..formats import load_mesh
from ..optim.records import Outcome
from ..reporting.curves import read_metrics
from ..reporting.notebook import result_html
from ..scene.mesh import Mesh
from ..scene.scene import Scene
from .folder import FORMAT


@dataclass(frozen=True, kw_only=True)
class Result(Outcome):
    """How a fit ended, with its values and its run folder."""

    parameters: dict[str, Tensor]
    """The best values found by dotted name, as in parameters.npz."""
    record: dict[str, Any]
    """All that result.json holds."""
    out: Path | None
    """The run folder."""
    scene: Scene | None = None
    """The scene at those values. A result that was loaded from a folder has none."""

    def __repr__(self) -> str:
        loss = f"{self.first_loss:.3g} -> {self.final_loss:.3g}"
        return f"Result({self.status}, steps={self.steps}, loss={loss}, out={self.out})"

    def _repr_html_(self) -> str:
        return result_html(repr(self), self.scene, self.out)

    @property
    def poses(self) -> dict[str, Tensor]:
        """Each object's (4, 4) matrix into world space, with its scale."""
        return {name: torch.tensor(entry["pose"]) for name, entry in self.record["objects"].items()}

    @property
    def warnings(self) -> list[str]:
        """Each distinct warning that was issued while the fit loaded and ran."""
        return list(self.record.get("warnings", ()))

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
        """Each object's mesh in world space, as the run folder holds it."""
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
        advice = "`rendopt resume` finishes a run that was cut off"
        raise InputError(f"{folder} has no result yet; {advice}")
    with reading(path := folder / "result.json", "result"):
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise InputError(f"format {record['format']} needs a later version of rendopt")
        outcome = {key: record[key] for key in ("status", "steps", "seconds", "message")}
        for key in ("first", "final"):
            outcome[f"{key}_loss"] = (
                math.nan if record["loss"][key] is None else record["loss"][key]
            )
    with reading(path := folder / "parameters.npz", "NumPy file"), np.load(path) as arrays:
        values = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return Result(**outcome, parameters=values, record=record, out=folder)
