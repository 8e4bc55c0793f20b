"""Opens image files of any kind, by their content, and decodes their pixels only on demand."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from .. import limits
from ..errors import InputError
from . import exr

Pixels = NDArray[Any]
Use = Literal["color", "mask", "depth", "normal"]

# For each EXIF orientation: whether to swap rows and columns, then which way each of them runs.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_AS_STORED = (False, 1, 1)


@dataclass(frozen=True)
class Picture:
    """A file's header. Its stream must stay open until the pixels are read."""

    width: int
    height: int
    decode: Callable[[Use], Pixels]
    orientation: int = 1

    def __post_init__(self) -> None:
        limits.check_pixels(self.width, self.height)

    def size(self, upright: bool) -> tuple[int, int]:
        swapped = upright and _TURNS.get(self.orientation, _AS_STORED)[0]
        return (self.height, self.width) if swapped else (self.width, self.height)

    def pixels(self, use: Use, upright: bool) -> Pixels:
        """(H, W, 1 to 4), with any alpha last and not premultiplied."""
        swap, down, across = _TURNS.get(self.orientation if upright else 1, _AS_STORED)
        pixels = np.atleast_3d(self.decode(use))
        return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across])


def open_picture(stream: BinaryIO) -> Picture:
    head = stream.read(26)
    stream.seek(0)
    if head.startswith(b"\x93NUMPY"):
        return _npy(stream)
    if head.startswith(exr.MAGIC):
        return Picture(*exr.size(stream), lambda use: exr.decode(stream, use))
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return _tiff(stream)
    return _pillow(stream, deep_png=head.startswith(b"\x89PNG") and head[24:25] == b"\x10")


def _check_shape(shape: tuple[int, ...], kind: np.dtype[Any] | None) -> None:
    if len(shape) not in (2, 3) or not all(shape) or shape[2:] > (4,):
        raise InputError(f"an image must have shape (height, width, 1 to 4), not {shape}")
    if kind is None or kind.kind not in "buif":
        raise InputError(f"an image must hold real numbers, not {kind}")


def _npy(stream: BinaryIO) -> Picture:
    npy = np.lib.format
    first = npy.read_magic(stream) == (1, 0)
    shape, _, kind = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)
    _check_shape(shape, kind)
    stream.seek(0)
    return Picture(shape[1], shape[0], lambda _: np.load(stream))


def _pillow(stream: BinaryIO, deep_png: bool) -> Picture:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(stream)
    except Image.DecompressionBombError:
        raise InputError(f"more pixels than the limit of {limits.PIXELS:,}") from None
    except UnidentifiedImageError:
        raise OSError("expected PNG, JPEG, TIFF, EXR or .npy") from None

    def decode(use: Use) -> Pixels:
        if deep_png and image.mode in ("RGB", "RGBA"):  # Pillow would keep only the high bytes.
            import imagecodecs

            stream.seek(0)
            return imagecodecs.png_decode(stream.read())
        if image.mode.startswith("I") and image.format in ("PNG", "PPM"):
            return np.array(image).astype(np.uint16)
        if image.mode.startswith(("I", "F")):
            return np.array(image)
        if image.has_transparency_data:
            return np.array(image.convert("RGBA"))
        if image.mode == "P":
            colors = np.array(image.convert("RGB"))
            return _labels(np.array(image), colors) if use == "mask" else colors
        return np.array(image if image.mode in ("L", "RGB") else image.convert("RGB"))

    # A PNG's own `getexif` decodes the whole picture, to look for tags behind it.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return Picture(image.width, image.height, decode, orientation)


def _labels(indices: Pixels, colors: Pixels) -> Pixels:
    """A palette's greys are coverage. Other colours are labels, on black or else on index 0."""
    if (colors == colors[..., :1]).all():
        return colors
    lit = np.asarray(colors.any(axis=2))
    return np.asarray(indices != 0) if lit.all() else lit


def _tiff(stream: BinaryIO) -> Picture:
    import tifffile

    page, kinds = tifffile.TiffFile(stream).pages.first, tifffile.PHOTOMETRIC
    _check_shape((page.imagelength, page.imagewidth, page.samplesperpixel), page.dtype)
    limits.check_pixels(page.tilewidth, page.tilelength)

    def decode(use: Use) -> Pixels:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if page.imagedepth > 1 or max(ends) > page.parent.filehandle.size:
            raise InputError("the file is cut short, or holds a volume")
        pixels = page.asarray()
        pixels = np.moveaxis(pixels, 0, 2) if page.axes.startswith("S") else pixels
        top = 1 if pixels.dtype.kind in "fb" else np.iinfo(pixels.dtype).max
        if page.photometric == kinds.PALETTE and page.colormap is not None:
            colors = page.colormap.T[pixels.astype(int)]
            return _labels(pixels, colors) if use == "mask" else colors
        if page.photometric == kinds.MINISWHITE and use != "depth":
            return np.asarray(top - pixels, pixels.dtype)
        if page.photometric == kinds.SEPARATED and page.samplesperpixel == 4:
            light = (top - pixels[..., :3]) * (1 - pixels[..., 3:] / top)
            return _like(light, pixels)
        if page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
            alpha = pixels[..., -1:] / top
            pixels[..., :-1] = _like(pixels[..., :-1] / np.where(alpha > 0, alpha, 1), pixels)
        plain = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB)
        if not plain and page.compression != tifffile.COMPRESSION.JPEG:
            raise InputError(f"TIFF's {kinds(page.photometric).name} colour is not read; use RGB")
        return pixels

    return Picture(page.imagewidth, page.imagelength, decode, page.tags.valueof("Orientation", 1))


def _like(values: Pixels, pixels: Pixels) -> Pixels:
    if pixels.dtype.kind != "f":
        values = values.round().clip(0, np.iinfo(pixels.dtype).max)
    return values.astype(pixels.dtype)
