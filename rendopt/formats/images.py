"""Image files. Colour in integer files is sRGB; masks and depth are never decoded."""

from functools import cache
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError, reading
from .decoders import Use, open_picture

MOST_LABELS = 16
"""A mask of integers that go no higher holds labels, not coverage."""
FAR = 1e10
"""The depth that Blender gives to the background."""


def from_srgb(encoded: Tensor) -> Tensor:
    return torch.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def to_srgb(linear: Tensor) -> Tensor:
    linear = linear.clamp(0, 1)
    return torch.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def to_bytes(values: Tensor) -> NDArray[np.uint8]:
    """Values from 0 to 1 as 0 to 255."""
    return (values.detach() * 255).round().clamp(0, 255).byte().cpu().numpy()


def decode_color(pixels: NDArray[Any]) -> Tensor:
    """Integer sRGB as linear float32. Floating-point pixels are linear already."""
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return torch.from_numpy(_srgb_table(pixels.itemsize)[pixels])
    return to_unit(pixels) if pixels.dtype.kind == "f" else from_srgb(to_unit(pixels))


@cache
def _srgb_table(size: int) -> NDArray[np.float32]:
    return from_srgb(to_unit(np.arange(256**size, dtype=f"u{size}"))).numpy()


def read_color(path: Path, *, upright: bool = True) -> tuple[Tensor, Tensor | None]:
    """Linear (H, W, 3) colour, not premultiplied, and (H, W) alpha if any pixel is transparent."""
    pixels = read_pixels(path, upright=upright)
    return as_texture(pixels), _split_alpha(pixels)[1]


def read_texture(path: Path) -> Tensor:
    """Linear (H, W, 3) colour. UVs refer to the pixels as stored, whatever their EXIF tag says."""
    return as_texture(read_pixels(path, upright=False))


def as_texture(pixels: NDArray[Any]) -> Tensor:
    return (
        decode_color(pixels[..., : 3 if pixels.shape[2] > 2 else 1]).expand(-1, -1, 3).contiguous()
    )


def read_mask(path: Path, *, upright: bool = True) -> Tensor:
    """(H, W) coverage, from alpha, from grey levels, or from labels with 0 for the background."""
    color, alpha = _split_alpha(read_pixels(path, "mask", upright=upright))
    if alpha is not None:
        return alpha
    grey = np.maximum.reduce([color[..., k] for k in range(color.shape[2])])
    top = grey.max()
    if grey.dtype.kind != "f" and (top <= MOST_LABELS or ((grey == 0) | (grey == top)).all()):
        return torch.from_numpy(grey > 0).float()
    return to_unit(grey).clamp(0, 1)


def read_depth(path: Path, *, upright: bool = True) -> Tensor:
    """(H, W) depth in the file's own numbers. Holes, which may be NaN or infinite there, are 0."""
    pixels = read_pixels(path, "depth", upright=upright)
    if pixels.itemsize == 1 and pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise InputError(f"{path}: this is a colour picture; depth needs one number a pixel")
    depth = torch.from_numpy(pixels[..., 0].astype(np.float32))
    return torch.where((depth > 0) & (depth < FAR), depth, 0)


def read_normal(path: Path, *, upright: bool = True) -> tuple[Tensor, Tensor]:
    """(H, W, 3) unit normals and their coverage. Integers hold (n + 1) / 2, and floats n itself."""
    pixels, alpha = _split_alpha(read_pixels(path, "normal", upright=upright))
    if pixels.shape[2] != 3:
        raise InputError(f"{path}: a normal map needs three channels")
    normal = to_unit(pixels) if pixels.dtype.kind == "f" else 2 * to_unit(pixels) - 1
    length = normal.norm(dim=2, keepdim=True)
    # A background of black, or of zeros, decodes to nothing like unit length.
    found = ((length > 0.5) & (length < 1.3)).float()
    return normal / length.clamp_min(0.5) * found, found[..., 0] if alpha is None else alpha


def image_size(path: Path, *, upright: bool = True) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with reading(path, "image"), path.open("rb") as stream:
        return open_picture(stream).size(upright)


def save_image(path: str | Path, color: Tensor, mask: Tensor | None = None) -> None:
    """Save linear (H, W, 3) colour as 8-bit sRGB. Its mask, if given, becomes alpha."""
    if mask is None:
        pixels = to_srgb(color)
    else:
        alpha = mask[..., None]
        pixels = torch.cat([to_srgb(color / alpha.clamp_min(1e-6)), alpha], dim=-1)
    iio.imwrite(path, to_bytes(pixels))


def read_pixels(path: Path, use: Use = "color", *, upright: bool = True) -> NDArray[Any]:
    """(H, W, 1 to 4) in the file's own type. With `upright`, turned as its EXIF tag says."""
    with reading(path, "image"), path.open("rb") as stream:
        pixels = open_picture(stream).pixels(use, upright)
        if use != "depth" and pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            row, column, _ = np.argwhere(~np.isfinite(pixels))[0]
            raise InputError(f"the image holds NaN or infinity, in row {row}, column {column}")
    return pixels


def write_exr(path: Path, pixels: Tensor) -> None:
    """Save (H, W, 1, 3 or 4) floats as they are."""
    import OpenEXR

    array = np.ascontiguousarray(pixels.detach().float().cpu())
    name = {1: "Y", 3: "RGB", 4: "RGBA"}[array.shape[2]]
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    with OpenEXR.File(header, {name: array[..., 0] if name == "Y" else array}) as file:
        file.write(str(path))


def _split_alpha(pixels: NDArray[Any]) -> tuple[NDArray[Any], Tensor | None]:
    if pixels.shape[2] in (1, 3):
        return pixels, None
    alpha = to_unit(pixels[..., -1])
    return pixels[..., :-1], alpha if (alpha < 1).any() else None


def to_unit(pixels: NDArray[Any]) -> Tensor:
    """Scale integers to 0 to 1 by their type."""
    top = 1 if pixels.dtype.kind in "fb" else 65535 if pixels.dtype.itemsize == 2 else 255
    return torch.from_numpy(pixels.astype(np.float32)) / top
