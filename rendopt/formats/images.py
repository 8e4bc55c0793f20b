"""Image files. Colour in integer files is sRGB; masks and depth are never decoded."""

from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError, reading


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
    return to_unit(pixels) if pixels.dtype.kind == "f" else from_srgb(to_unit(pixels))


def read_color(path: Path) -> tuple[Tensor, Tensor | None]:
    """Linear (H, W, 3) colour, not premultiplied, and (H, W) alpha if any pixel is transparent."""
    color, alpha = _split_alpha(read_pixels(path))
    return decode_color(color).expand(-1, -1, 3).contiguous(), alpha


def read_mask(path: Path) -> Tensor:
    """(H, W) coverage, from alpha, from grey levels, or from the integers 0 and 1."""
    color, alpha = _split_alpha(read_pixels(path))
    if alpha is not None:
        return alpha
    grey = color.max(axis=2)
    return to_unit(grey.astype(np.float32) if grey.max() <= 1 else grey).clamp(0, 1)


def read_depth(path: Path) -> Tensor:
    """(H, W) depth in the file's own numbers. Holes, which may be NaN or infinite there, are 0."""
    pixels = read_pixels(path, holes=True)
    depth = torch.from_numpy(pixels[..., 0].astype(np.float32))
    return depth.nan_to_num(0, 0, 0).clamp_min(0)


def read_normal(path: Path) -> tuple[Tensor, Tensor]:
    """(H, W, 3) unit normals and their coverage. Integers hold (n + 1) / 2, and floats n itself."""
    pixels, alpha = _split_alpha(read_pixels(path))
    if pixels.shape[2] != 3:
        raise InputError(f"{path}: a normal map needs three channels")
    normal = to_unit(pixels) if pixels.dtype.kind == "f" else 2 * to_unit(pixels) - 1
    length = normal.norm(dim=2, keepdim=True)
    # A background of black, or of zeros, decodes to nothing like unit length.
    found = ((length > 0.5) & (length < 1.3)).float()
    return normal / length.clamp_min(0.5) * found, found[..., 0] if alpha is None else alpha


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, upright."""
    height, width = read_pixels(path, holes=True).shape[:2]
    return width, height


def save_image(path: str | Path, color: Tensor, mask: Tensor | None = None) -> None:
    """Save linear (H, W, 3) colour as 8-bit sRGB. Its mask, if given, becomes alpha."""
    if mask is None:
        pixels = to_srgb(color)
    else:
        alpha = mask[..., None]
        pixels = torch.cat([to_srgb(color / alpha.clamp_min(1e-6)), alpha], dim=-1)
    iio.imwrite(path, to_bytes(pixels))


def read_pixels(path: Path, holes: bool = False) -> NDArray[Any]:
    """(H, W, channels) as stored, upright."""
    with reading(path, "image"):
        if path.suffix.lower() == ".npy":
            pixels = np.load(path)
        elif path.suffix.lower() == ".exr":
            pixels = _read_exr(path)
        else:
            deep = iio.immeta(path, plugin="pillow")["mode"].startswith(("I", "F"))
            mode = None if deep else "RGBA"
            pixels = iio.imread(path, plugin="pillow", index=0, rotate=True, mode=mode)
        if pixels.ndim == 2:
            pixels = pixels[..., None]
        if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or not pixels.size:
            raise InputError(
                f"an image must have shape (height, width, 1 to 4), not {pixels.shape}"
            )
        if not holes and not np.isfinite(pixels).all():
            raise InputError("the image holds NaN or infinity")
    return np.asarray(pixels)


def _read_exr(path: Path) -> Any:
    import OpenEXR

    with OpenEXR.File(str(path)) as file:
        channels = {name: channel.pixels for name, channel in file.channels().items()}
    if "RGBA" not in channels:
        return channels.get("RGB", next(iter(channels.values())))
    color, alpha = np.split(channels["RGBA"].astype(np.float32), [3], axis=2)
    straight = color / np.where(alpha > 0, alpha, 1)  # EXR is premultiplied.
    return np.concatenate([straight, alpha], axis=2)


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
