"""How close whole fits come to the truth, with default settings.

    python -m benchmarks.fits [MESH ...]

Errors are in the units of a mesh whose diagonal is the shipped teapot's, about 254.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import rendopt
from rendopt.geometry.normals import face_normals

ROOT = Path(__file__).parents[1]
TEAPOT = ROOT / "scenes" / "teapot" / "teapot.obj"


def diagonal(vertices: Tensor) -> float:
    return float((vertices.amax(0) - vertices.amin(0)).norm())


def bend(vertices: Tensor) -> Tensor:
    """A smooth displacement along all three axes, of about 4% of the diagonal."""
    size = diagonal(vertices)
    x, y, _ = ((vertices - (vertices.amax(0) + vertices.amin(0)) / 2) * (2.5 / size)).T
    return (
        0.06
        * size
        * torch.stack([0.5 * torch.sin(2 * y), x * x - 0.3, 0.7 * torch.sin(2.5 * x)], 1)
    )


def report(label: str, source: Any, *overrides: str, **settings: Any) -> None:
    """The truth is the scene as written."""
    result = rendopt.fit(source, *overrides, out=False, progress=False, **settings)
    ((name, instance),) = result.scene.objects.items()
    truth, fitted = instance.mesh.vertices * instance.scale, result.scene.vertices(name).detach()
    unit = diagonal(truth) / diagonal(rendopt.load_mesh(TEAPOT).vertices)
    before, after = (face_normals(v / unit, instance.mesh.faces) for v in (truth, fitted))
    print(
        f"{label:<44}{len(truth):>9}{result.steps:>7}{result.seconds:>9.1f}"
        f"{(fitted - truth).norm(dim=1).mean() / unit:>12.4f}"
        f"{((before * after).sum(1) < 0).float().mean():>10.3%}"
    )


def main(paths: list[Path]) -> None:
    print(f"{'':<44}{'vertices':>9}{'steps':>7}{'seconds':>9}{'mean error':>12}{'flipped':>10}")
    for scale in (1, 1e-3, 1e3):
        start = f"parameters.teapot.translation.init={[10 * scale, -10 * scale, 10 * scale]}"
        scaled = f"objects.teapot.scale={scale}"
        report(
            f"scenes/teapot.yaml, scaled by {scale:g}",
            ROOT / "scenes" / "teapot.yaml",
            start,
            scaled,
        )
    report("configs/teapot_per_vertex.yaml", ROOT / "configs" / "teapot_per_vertex.yaml")
    for path in paths:
        mesh = rendopt.load_mesh(path)
        shading = "normals" if mesh.materials[0].texture is None else "albedo"
        source = {
            "objects": {"a": {"mesh": path}},
            "views": {"orbit": 8},
            "render": {"shading": shading},
        }
        shift = 10 * diagonal(mesh.vertices) / diagonal(rendopt.load_mesh(TEAPOT).vertices)
        for label, init in (("shifted", shift), ("bent", bend(mesh.vertices))):
            parameters = {"a.vertex_translation": {"init": init}}
            report(f"{path.parent.name}/{path.name}, {label}", source, parameters=parameters)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]] or [TEAPOT])
