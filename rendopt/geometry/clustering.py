"""A rough, quick simplification: vertices that share a cell of a grid become one."""

import torch
from torch import Tensor


def clusters(vertices: Tensor, cell: float) -> Tensor:
    """Number the cells that hold a vertex, and give each vertex's."""
    x, y, z = (cells := ((vertices - vertices.amin(0)) / cell).long()).T
    side = int(cells.max()) + 1
    numbers: Tensor = ((x * side + y) * side + z).unique(return_inverse=True)[1]
    return numbers


def means(values: Tensor, groups: Tensor) -> Tensor:
    """The mean of the (V, C) values in each group."""
    counts = torch.bincount(groups)[:, None]
    return values.new_zeros(len(counts), values.shape[1]).index_add_(0, groups, values) / counts
