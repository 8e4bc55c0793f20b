"""Vertex clustering, a quick simplification: vertices that share a grid cell become one."""

import torch
from torch import Tensor


def cluster_vertices(vertices: Tensor, cell: float) -> Tensor:
    """The (V,) cluster of each of (V, 3) vertices, on a grid whose cells are `cell` wide.

    Clusters are numbered from 0 without gaps.
    """
    x, y, z = ((vertices - vertices.amin(0)) / cell).long().T
    side = int(torch.stack([x, y, z]).max()) + 1
    labels: Tensor = ((x * side + y) * side + z).unique(return_inverse=True)[1]
    return labels


def cluster_means(values: Tensor, groups: Tensor) -> Tensor:
    """The (G, C) mean of (V, C) values in each of the G clusters that (V,) `groups` names."""
    counts = torch.bincount(groups)[:, None]
    return values.new_zeros(len(counts), values.shape[1]).index_add_(0, groups, values) / counts
