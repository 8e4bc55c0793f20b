"""Priors: losses on the leaves themselves. Each is without units."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..scene.scene import Scene

Prior = Callable[[], Tensor]


def distance(scene: Scene) -> Prior:
    """The mean squared distance of each leaf from where it is now, in its spec's `scale`."""
    starts = [(leaf, leaf.detach().clone(), scene.scale_of(n)) for n, leaf in scene.leaves.items()]

    def loss() -> Tensor:
        terms = [((leaf - start) / scale).square().mean() for leaf, start, scale in starts]
        return torch.stack(terms).sum()

    return loss


def smoothness(scene: Scene) -> Prior:
    """The Dirichlet energy of the leaves that are fields over a surface."""
    terms = [_dirichlet_energy(scene, name) for name in scene.leaves]
    return lambda: torch.stack([term() for term in terms]).sum()


def _dirichlet_energy(scene: Scene, name: str) -> Prior:
    """The mean squared difference between neighbouring texels, or along the edges of a mesh."""
    owner, spec = scene.table[name]
    leaf = scene.leaves[name]
    if spec.domain == "texel":
        return lambda: torch.add(*(leaf.diff(dim=d).square().sum() for d in (0, 1))) / leaf.numel()
    if spec.domain != "vertex":
        return lambda: leaf.new_zeros(())
    mesh = scene.objects[owner].mesh
    starts, ends = mesh.faces.ravel(), mesh.faces.roll(1, dims=1).ravel()

    def along_edges(values: Tensor) -> Tensor:
        return (values.index_select(0, starts) - values.index_select(0, ends)).square().mean()

    # A displacement is measured against the edges' own length, which makes it a strain.
    unit = along_edges(mesh.vertices.detach()) if spec.deform else 1.0
    return lambda: along_edges(leaf) / unit


PRIORS = {"smoothness": smoothness, "distance": distance}
"""By name, what makes each prior from a scene at the start of a stage."""
