"""Gradient error against central differences of a 16-sample render.

    python -m benchmarks.gradients [MESH ...]

The tests hold the same cases to their limits.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

import rendopt
from rendopt import Camera, Material, Mesh, RenderSettings, Scene, SceneObject

TEAPOT = Path(__file__).parents[1] / "scenes" / "teapot" / "teapot.obj"


@dataclass
class Case:
    """A scene with a few numbers that move it. They are `start` here, and zero in the target."""

    scene: Scene
    move: Callable[[Scene, Tensor], None]
    start: tuple[float, ...] = (0.05, 0.05, 0.05)
    image: Callable[[rendopt.Rendering], Tensor] = lambda r: torch.cat(
        [r.color, r.mask[..., None]], -1
    )
    delta: float = 0.01
    """Half a pixel at 128 px. Over less, differences count single samples and are noisy."""

    def error(self, samples: int) -> float:
        """The length of the gradient's error, over the length of the differences."""
        start = torch.tensor(self.start, requires_grad=True)
        (gradient,) = torch.autograd.grad(self._loss(samples)(start), start)
        with torch.no_grad():
            loss = self._loss(16)
            steps = self.delta * torch.eye(len(start))
            differences = torch.stack([loss(start + h) - loss(start - h) for h in steps]) / (
                2 * self.delta
            )
        return float((gradient - differences).norm() / differences.norm())

    def _loss(self, samples: int) -> Callable[[Tensor], Tensor]:
        self.scene.settings = replace(self.scene.settings, samples=samples)

        def image(numbers: Tensor) -> Tensor:
            self.move(self.scene, numbers)
            return self.image(rendopt.render(self.scene)).double()

        target = image(torch.zeros(len(self.start)))
        return lambda numbers: (image(numbers) - target).square().mean()


def in_unit_sphere(mesh: Mesh) -> Mesh:
    centred = mesh.vertices - mesh.bounds.mean(0)
    return replace(mesh, vertices=centred / centred.norm(dim=1).max())


def quad(corners: list[list[float]], material: Material) -> SceneObject:
    faces, uvs = (
        torch.tensor([[0, 1, 2], [0, 2, 3]]),
        torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]]),
    )
    return SceneObject(
        Mesh(torch.tensor(corners).float(), faces, uvs, faces, materials=(material,))
    )


def plain(*color: float) -> Material:
    return Material(torch.tensor(color).float())


def front_camera(side: int) -> list[Camera]:
    return [Camera.looking((0, 0, -3), (0, 0, 0), width=side, height=side)]


def translate(scene: Scene, numbers: Tensor) -> None:
    scene["moved.translation"] = numbers


def rigid(mesh: Mesh, side: int, shading: str = "normals") -> Case:
    objects = {"moved": SceneObject(in_unit_sphere(mesh))}
    return Case(Scene(objects, front_camera(side), RenderSettings(shading=shading)), translate)


def non_rigid(mesh: Mesh, side: int, shading: str = "normals") -> Case:
    """A bend, a twist, a ripple and a swelling."""
    scene = rigid(mesh, side, shading).scene
    x, y, z = scene.objects["moved"].mesh.vertices.unbind(1)
    still = torch.zeros_like(x)
    fields = [
        (still, 2 * x * x, still),
        (-3 * y * z, still, 3 * y * x),
        (torch.sin(6 * y), still, torch.sin(5 * x)),
        (x * y, y * y, z * y),
    ]
    modes = torch.stack([torch.stack(field, dim=1) for field in fields], dim=2)

    def deform(scene: Scene, numbers: Tensor) -> None:
        scene["moved.vertex_translation"] = modes @ numbers

    return Case(scene, deform, start=(0.05,) * 4)


def crossing(side: int, slope: float = 0.6) -> Case:
    """Two planes that fill the frame, so that only the line where they cut can move."""
    square = [(-3, -3), (3, -3), (3, 3), (-3, 3)]
    tilted = [[x, y, slope * (0.9 * x + 0.4 * y)] for x, y in square]
    objects = {
        "moved": quad(tilted, plain(1, 0.2, 0.1)),
        "fixed": quad([[x, y, 0] for x, y in square], plain(0.1, 0.3, 1)),
    }
    return Case(Scene(objects, front_camera(side)), translate, start=(0.05, 0.05, -0.05))


def floor(side: int) -> Case:
    """Two textured triangles that run from behind the camera into the distance."""
    waves = torch.sin(torch.arange(128) * (torch.pi / 8))
    pattern = torch.stack(torch.meshgrid(waves, waves, indexing="ij"), dim=-1)
    texture = torch.cat([0.5 + 0.4 * pattern, torch.full((128, 128, 1), 0.5)], dim=-1)
    corners = [[-2, -0.5, -6], [2.3, -0.5, -6], [2, -0.4, 3], [-2, -0.5, 2.5]]
    return Case(
        Scene({"moved": quad(corners, Material(texture=texture))}, front_camera(side)), translate
    )


def spread(mesh: Mesh, side: int, samples: int) -> Tensor:
    """The errors of `rigid` from five sides, with four offsets each."""
    objects, errors = {"moved": SceneObject(in_unit_sphere(mesh))}, []
    for position in ((0, 0, -3), (0, 0, 3), (3, 0, 0), (0, 1, 2.83), (2, 0.9, 2)):
        camera = Camera.looking(position, (0, 0, 0), width=side, height=side)
        scene = Scene(objects, [camera], RenderSettings(shading="normals"))
        for x, y, z in ((1, 1, 1), (1, -1, 1), (-1, 1, -1), (-1, -1, 1)):
            errors.append(Case(scene, translate, (0.05 * x, 0.05 * y, 0.05 * z)).error(samples))
    return torch.tensor(errors)


def main(paths: list[Path]) -> None:
    cases = {"crossing planes": crossing(256), "floor under the camera": floor(256)}
    for path in paths:
        mesh = rendopt.load_mesh(path)
        name = f"{path.parent.name}/{path.name}"
        cases |= {f"{name}, {side} px": rigid(mesh, side) for side in (512, 128)}
        cases[f"{name}, non-rigid, 256 px"] = non_rigid(mesh, 256)
        if mesh.materials[0].texture is not None:
            cases[f"{name}, textured, 256 px"] = rigid(mesh, 256, "albedo")
    print(f"{'samples a pixel':<50}{1:>8}{4:>8}{16:>8}")
    for name, case in cases.items():
        print(f"{name:<50}" + "".join(f"{case.error(samples):8.1%}" for samples in (1, 4, 16)))
    for path in paths:
        errors = spread(rendopt.load_mesh(path), 128, 4)
        summary = f"mean {errors.mean():.1%}, worst {errors.max():.1%}"
        print(f"{path.name}, 128 px, 4 samples, 20 set-ups: {summary}")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]] or [TEAPOT])
