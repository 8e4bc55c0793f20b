"""Builds the mipmaps of a scene's textures in one array of texels, differentiably."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...compute.backend import backend_for
from ...errors import InputError
from .kernels.texture import Resampling, resample

Level = tuple[int, int, int]
"""A mip level's first row in the array of texels, its width and its height."""
Textures = Mapping[Tensor, tuple[Tensor, ...] | None]
"""Each (H, W, 3) texture, with its coarser levels if they are given rather than computed."""


def layout(textures: Textures) -> list[list[Level]]:
    """Each texture's levels, from its own size down to one texel or to the last that is given."""
    mipmaps: list[list[Level]] = [[] for _ in textures]
    first = 0
    for levels, (texture, mips) in zip(mipmaps, textures.items(), strict=True):
        height, width = texture.shape[:2]
        for level in range(max(height, width).bit_length() if mips is None else 1 + len(mips)):
            levels.append((first, max(1, width >> level), max(1, height >> level)))
            first += levels[-1][1] * levels[-1][2]
    return mipmaps


def build(textures: Textures) -> Tensor:
    """The float32 (texels, 3) array of all levels of all textures, in the order of `layout`."""
    parts: list[Tensor] = []
    for texture, mips in textures.items():
        if mips is None:
            parts.append(_Build.apply(texture))  # type: ignore[no-untyped-call]
            continue
        images = texture, *mips
        for image, (_, width, height) in zip(images, *layout({texture: mips}), strict=True):
            if image.shape != (shape := (height, width, 3)):
                raise InputError(f"a mip level must have shape {shape}, not {tuple(image.shape)}")
            parts.append(image.reshape(-1, 3))
    return parts[0].contiguous() if len(parts) == 1 else torch.cat(parts)


class _Build(torch.autograd.Function):
    """From an (H, W, 3) texture to the (texels, 3) array of its box-filtered levels."""

    @staticmethod
    def forward(ctx: Any, texture: Tensor) -> Tensor:
        (ctx.levels,) = layout({texture: None})
        ctx.shape = texture.shape
        texels = backend_for(texture.device).empty(ctx.levels[-1][0] + 1, 3)
        texels[: ctx.shape[:2].numel()].view(ctx.shape).copy_(texture)
        for fine, coarse in pairwise(ctx.levels):
            _resample(texels, fine, coarse, adjoint=False)
        return texels

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, texels: Tensor) -> Tensor:
        texels = backend_for(texels.device).empty(*texels.shape).copy_(texels)
        for coarse, fine in pairwise(reversed(ctx.levels)):
            _resample(texels, coarse, fine, adjoint=True)
        return texels[: ctx.shape[:2].numel()].view(ctx.shape)


def _resample(texels: Tensor, source: Level, destination: Level, adjoint: bool) -> None:
    job = Resampling(texels, *source, *destination, int(adjoint))
    backend_for(texels.device).launch(resample, job.height, job, grain=8)
