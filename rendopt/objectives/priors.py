"""Losses on the leaves themselves. Each is without units."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..scene.scene import Scene
from .parameters import natural_scale


def distance(scene: Scene) -> Callable[[], Tensor]:
    """The mean squared distance of each leaf from where it is now, in its natural scale."""
    starts = {
        name: (leaf.detach().clone(), natural_scale(scene, name))
        for name, leaf in scene.leaves.items()
    }

    def loss() -> Tensor:
        terms = [
            ((scene.leaves[name] - start) / scale).square().mean()
            for name, (start, scale) in starts.items()
        ]
        return torch.stack(terms).sum()

    return loss


def smoothness(scene: Scene) -> Callable[[], Tensor]:
    """Mean squared differences between neighbours: strain along edges, and steps in colour."""
    terms = [_roughness(scene, name) for name in scene.leaves]
    return lambda: torch.stack([term() for term in terms]).sum()


def _roughness(scene: Scene, name: str) -> Callable[[], Tensor]:
    (owner, _, kind), leaf = name.rpartition("."), scene.leaves[name]
    if kind == "texture":
        return lambda: torch.add(*(leaf.diff(dim=d).square().sum() for d in (0, 1))) / leaf.numel()
    if not kind.startswith("vertex_"):
        return lambda: leaf.new_zeros(())
    mesh = scene.objects[owner].mesh
    first, second = mesh.faces.ravel(), mesh.faces.roll(1, dims=1).ravel()

    def across_edges(values: Tensor) -> Tensor:
        return (values.index_select(0, first) - values.index_select(0, second)).square().mean()

    unit = across_edges(mesh.vertices.detach()) if kind == "vertex_translation" else 1.0
    return lambda: across_edges(leaf) / unit
