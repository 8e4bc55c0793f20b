"""Builds the mip pyramids of a scene's textures in one array of texels, differentiably."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .backend import backend_for
from .kernels.texture import Resampling, resample

Level = tuple[int, int, int]
"""The first texel, width and height."""


def layout(textures: Sequence[Tensor]) -> list[list[Level]]:
    """Each texture's levels, from its own size down to one texel."""
    pyramids, first = [], 0
    for texture in textures:
        height, width = texture.shape[:2]
        pyramids.append(levels := list[Level]())
        for level in range(max(height, width).bit_length()):
            levels.append((first, max(1, width >> level), max(1, height >> level)))
            first += levels[-1][1] * levels[-1][2]
    return pyramids


def build(textures: Sequence[Tensor]) -> Tensor:
    """(texels, 3), in the order of `layout`."""
    texels: Tensor = _Build.apply(*textures)  # type: ignore[no-untyped-call]
    return texels


class _Build(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *textures: Tensor) -> Tensor:
        ctx.pyramids = layout(textures)
        texels = textures[0].new_empty(ctx.pyramids[-1][-1][0] + 1, 3)
        for texture, levels in zip(textures, ctx.pyramids, strict=True):
            _finest(texels, levels).copy_(texture)
            for fine, coarse in pairwise(levels):
                _resample(texels, fine, coarse, adjoint=False)
        return texels

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, texels: Tensor) -> tuple[Tensor | None, ...]:
        texels, gradients = texels.clone(memory_format=torch.contiguous_format), []
        for levels, wanted in zip(ctx.pyramids, ctx.needs_input_grad, strict=True):
            for coarse, fine in pairwise(reversed(levels) if wanted else ()):
                _resample(texels, coarse, fine, adjoint=True)
            gradients.append(_finest(texels, levels) if wanted else None)
        return tuple(gradients)


def _finest(texels: Tensor, levels: list[Level]) -> Tensor:
    first, width, height = levels[0]
    return texels[first : first + width * height].view(height, width, 3)


def _resample(texels: Tensor, source: Level, target: Level, adjoint: bool) -> None:
    job = Resampling(texels, *source, *target, int(adjoint))
    backend_for(texels.device).launch(resample, job.height, job)
