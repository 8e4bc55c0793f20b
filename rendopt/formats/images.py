"""Reads and writes image files, and converts between sRGB and linear colour.

Tensors are float32, with row 0 at the top. Colour in integer files is sRGB, and in floating-point
files it is linear. Masks, depth and normals are data, and never pass through the sRGB curve. Every
reader with an `upright` argument applies the file's EXIF orientation unless that is False.
"""

from functools import cache
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, reading
from .decoders import Pixels, Use, open_image
from .masks import is_trim, without_jpeg_noise

MAX_LABEL = 16
"""An integer mask with no value above this holds labels: as coverage it would be nearly empty."""
BACKGROUND_DEPTH = 1e10
"""The depth that Blender gives to the background."""
SATURATED_DEPTHS = (65504, 65535)
"""The largest half float and 16-bit integer. They mark holes in a wider type too."""
OPAQUE = 0.9
"""A pixel whose alpha is below this counts as transparent."""
MIN_NORMAL_LENGTH, MAX_NORMAL_LENGTH = 0.5, 1.3
"""Outside these a pixel of a normal map is background: zeros have length 0, and black 1.73."""


def from_srgb(encoded: Tensor) -> Tensor:
    """Decode sRGB values from 0 to 1, of any shape, to linear ones."""
    return torch.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def to_srgb(linear: Tensor) -> Tensor:
    """Clamp linear values of any shape to [0, 1], and encode them as sRGB."""
    linear = linear.clamp(0, 1)
    return torch.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def to_bytes(values: Tensor) -> Pixels:
    """Quantise values from 0 to 1 to a uint8 array of the same shape, rounding to the nearest."""
    return (values.detach() * 255).round().clamp(0, 255).byte().cpu().numpy()


def to_unit(pixels: Pixels) -> Tensor:
    """Convert pixels to float32. 16-bit integers are divided by 65535, and other ones by 255."""
    white = 1 if pixels.dtype.kind in "fb" else 65535 if pixels.dtype.itemsize == 2 else 255
    return torch.from_numpy(pixels.astype(np.float32)) / white


def to_linear_rgb(pixels: Pixels) -> Tensor:
    """Convert a file's (H, W, 1 to 4) pixels to linear (H, W, 3) colour, and drop any alpha."""
    stored = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    if stored.dtype.kind == "u" and stored.itemsize <= 2:
        color = torch.from_numpy(_srgb_table(stored.itemsize)[stored])
    else:
        color = to_unit(stored) if stored.dtype.kind == "f" else from_srgb(to_unit(stored))
    return color.expand(-1, -1, 3).contiguous()


@cache
def _srgb_table(itemsize: int) -> Pixels:
    """Tabulate the linear value of every unsigned sRGB code of `itemsize` bytes."""
    return from_srgb(to_unit(np.arange(256**itemsize, dtype=f"u{itemsize}"))).numpy()


def image_size(path: Path, *, upright: bool = True) -> tuple[int, int]:
    """Read an image's width and height from its header alone."""
    with reading(path, "image"), path.open("rb") as stream:
        return open_image(stream).size(upright)


def read_pixels(path: Path, use: Use = "color", *, upright: bool = True) -> Pixels:
    """Read (H, W, 1 to 4) pixels in the file's own type. Only depth may hold NaN or infinity."""
    with reading(path, "image"), path.open("rb") as stream:
        pixels = open_image(stream).pixels(use, upright)
        if use != "depth" and pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            row, column, _ = np.argwhere(~np.isfinite(pixels))[0]
            raise InputError(f"the image holds NaN or infinity, in row {row}, column {column}")
    return pixels


def read_color(path: Path, *, upright: bool = True) -> tuple[Tensor, Tensor | None]:
    """Read linear (H, W, 3) colour, not premultiplied, and (H, W) alpha unless all is opaque."""
    pixels = read_pixels(path, upright=upright)
    return to_linear_rgb(pixels), _split_alpha(pixels)[1]


def read_texture(path: Path, channels: int = 3, color_space: str = "srgb") -> Tensor:
    """Read a linear (H, W, channels) texture. EXIF is ignored: UVs refer to the stored pixels."""
    pixels = read_pixels(path, upright=False)
    return (to_linear_rgb(pixels) if color_space == "srgb" else to_unit(pixels))[..., :channels]


def split_transparency(alpha: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Take (H, W) alpha as either coverage, or 1 for the pixels to ignore. The other is None.

    A few transparent pixels, such as rounded corners, outline no object: they only hold no data.
    """
    if alpha is None:
        return None, None
    transparent = alpha < OPAQUE
    if not is_trim(transparent.numpy()):
        return alpha, None
    return None, transparent.float() if transparent.any() else None


def read_mask(path: Path, *, upright: bool = True) -> Tensor:
    """Read (H, W) coverage from 0 to 1: from alpha, grey levels, or labels with 0 as background."""
    return read_mask_and_gaps(path, upright=upright)[0]


def read_mask_and_gaps(path: Path, *, upright: bool = True) -> tuple[Tensor, Tensor | None]:
    """Read a mask's (H, W) coverage and, if it has a few transparent pixels, 1 for those."""
    color, alpha = _split_alpha(read_pixels(path, "mask", upright=upright))
    with path.open("rb") as stream:
        if open_image(stream).is_jpeg and (labels := without_jpeg_noise(color)) is not None:
            return torch.from_numpy(labels).float(), None
    grey = np.maximum.reduce([color[..., k] for k in range(color.shape[2])])
    coverage, gaps = split_transparency(alpha)
    if gaps is not None:
        grey = grey * (gaps == 0).numpy()
    # Where the opaque pixels are all alike, only alpha can be the mask, however much it covers.
    if alpha is not None and (coverage is not None or _is_even(grey, gaps)):
        return alpha, None
    highest = grey.max()
    if grey.dtype.kind != "f" and (highest <= MAX_LABEL or ((grey == 0) | (grey == highest)).all()):
        return torch.from_numpy(grey > 0).float(), gaps
    return to_unit(grey).clamp(0, 1), gaps


def _is_even(grey: Pixels, gaps: Tensor | None) -> bool:
    """Tell whether an (H, W) image has one value everywhere but in its gaps."""
    values = grey if gaps is None else grey[(gaps == 0).numpy()]
    return bool(values.min() == values.max())


def read_depth(path: Path, *, upright: bool = True) -> Tensor:
    """Read (H, W) depth in the file's own units. Holes become 0, however they are stored."""
    pixels = read_pixels(path, "depth", upright=upright)
    if pixels.itemsize == 1 and pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise InputError(f"{path}: this is a colour picture; depth needs one number a pixel")
    with np.errstate(over="ignore"):
        depth = torch.from_numpy(pixels[..., 0].astype(np.float32))
    holes = np.isin(depth.numpy(), SATURATED_DEPTHS)
    if pixels.dtype.kind in "iu":
        holes |= pixels[..., 0] == np.iinfo(pixels.dtype).max
    measured = (depth > 0) & (depth < BACKGROUND_DEPTH) & torch.from_numpy(~holes)
    return torch.where(measured, depth, 0)


def read_normal(path: Path, *, upright: bool = True) -> tuple[Tensor, Tensor]:
    """Read (H, W, 3) unit normals, which are 0 in the background, and their (H, W) coverage.

    Integer files hold (n + 1) / 2, and floating-point files n itself. The axes are the file's.
    """
    pixels, alpha = _split_alpha(read_pixels(path, "normal", upright=upright))
    if pixels.shape[2] != 3:
        raise InputError(f"{path}: a normal map needs three channels")
    normal = to_unit(pixels) if pixels.dtype.kind == "f" else 2 * to_unit(pixels) - 1
    length = normal.norm(dim=2, keepdim=True)
    valid = ((length > MIN_NORMAL_LENGTH) & (length < MAX_NORMAL_LENGTH)).float()
    alpha = split_transparency(alpha)[0]
    coverage = valid[..., 0] if alpha is None else alpha
    return normal / length.clamp_min(MIN_NORMAL_LENGTH) * valid, coverage


def _split_alpha(pixels: Pixels) -> tuple[Pixels, Tensor | None]:
    """Separate the colour channels from (H, W) alpha, which is None if every pixel is opaque."""
    if pixels.shape[2] in (1, 3):
        return pixels, None
    alpha = to_unit(pixels[..., -1])
    return pixels[..., :-1], alpha if (alpha < 1).any() else None


def save_image(path: str | Path, color: Tensor, mask: Tensor | None = None) -> None:
    """Save linear (H, W, 3) colour as 8-bit sRGB, in the format that the path's suffix names.

    With an (H, W) `mask`, the colour is taken as premultiplied by it, and the mask becomes alpha.
    """
    if mask is None:
        pixels = to_srgb(color)
    else:
        alpha = mask[..., None]
        pixels = torch.cat([to_srgb(color / alpha.clamp_min(1e-6)), alpha], dim=-1)
    iio.imwrite(path, to_bytes(pixels))


def write_exr(path: Path, pixels: Tensor) -> None:
    """Save (H, W, 1, 3 or 4) values unchanged, as a float32 OpenEXR file."""
    import OpenEXR

    array = np.ascontiguousarray(pixels.detach().float().cpu())
    name = {1: "Y", 3: "RGB", 4: "RGBA"}[array.shape[2]]
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    with OpenEXR.File(header, {name: array[..., 0] if name == "Y" else array}) as file:
        file.write(str(path))
