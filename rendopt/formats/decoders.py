"""Opens image files by their content, not their name, and decodes the pixels only on demand."""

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
"""What an image is read as. It picks the channels of an EXR file, and the meaning of a palette."""

_TRANSPOSED = (5, 6, 7, 8)
"""The EXIF orientations that swap rows and columns."""
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
"""The axes that each EXIF orientation reverses, after any swap."""


@dataclass(frozen=True)
class LazyImage:
    """An image whose header has been read. Its stream must stay open until the pixels are."""

    width: int
    height: int
    decode: Callable[[Use], Pixels]
    """Decodes the pixels as stored, as (H, W) or (H, W, C)."""
    orientation: int = 1
    """The EXIF orientation, where 1 means that the image is stored upright."""
    is_jpeg: bool = False

    def __post_init__(self) -> None:
        limits.check_pixels(self.width, self.height)

    def size(self, upright: bool) -> tuple[int, int]:
        """Return the width and height, after the EXIF orientation if `upright`."""
        transposed = upright and self.orientation in _TRANSPOSED
        return (self.height, self.width) if transposed else (self.width, self.height)

    def pixels(self, use: Use, upright: bool) -> Pixels:
        """Decode (H, W, 1 to 4) pixels. Any alpha comes last, and is not premultiplied."""
        orientation = self.orientation if upright else 1
        pixels = np.atleast_3d(self.decode(use))
        pixels = pixels.swapaxes(0, 1) if orientation in _TRANSPOSED else pixels
        return np.ascontiguousarray(np.flip(pixels, _FLIPPED_AXES.get(orientation, ())))


def open_image(stream: BinaryIO) -> LazyImage:
    """Read the header of a NumPy, EXR or TIFF file, or of any file that Pillow opens."""
    head = stream.read(26)
    stream.seek(0)
    if head.startswith(b"\x93NUMPY"):
        return _open_npy(stream)
    if head.startswith(exr.MAGIC):
        width, height, parts = exr.read_header(stream)
        return LazyImage(width, height, lambda use: exr.decode(stream, parts, use))
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return _open_tiff(stream)
    # Byte 24 of a PNG file is its bit depth.
    return _open_pillow(stream, png_16_bit=head.startswith(b"\x89PNG") and head[24:25] == b"\x10")


def _check_shape(shape: tuple[int, ...], dtype: np.dtype[Any] | None) -> None:
    if len(shape) not in (2, 3) or not all(shape) or shape[2:] > (4,):
        raise InputError(f"an image must have shape (height, width, 1 to 4), not {shape}")
    if dtype is None or dtype.kind not in "buif":
        raise InputError(f"an image must hold real numbers, not {dtype}")


def _open_npy(stream: BinaryIO) -> LazyImage:
    npy = np.lib.format
    is_v1 = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_v1 else npy.read_array_header_2_0)(stream)
    _check_shape(shape, dtype)
    stream.seek(0)
    return LazyImage(shape[1], shape[0], lambda _: np.load(stream))


def _open_pillow(stream: BinaryIO, png_16_bit: bool) -> LazyImage:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(stream)
    except Image.DecompressionBombError:
        raise InputError(f"more pixels than the limit of {limits.PIXELS:,}") from None
    except UnidentifiedImageError:
        raise OSError("expected PNG, JPEG, TIFF, EXR or .npy") from None

    def decode(use: Use) -> Pixels:
        if png_16_bit and image.mode in ("RGB", "RGBA"):  # Pillow would keep only the high bytes.
            import imagecodecs

            stream.seek(0)
            return imagecodecs.png_decode(stream.read())
        if image.mode.startswith("I") and image.format in ("PNG", "PPM"):
            return np.array(image).astype(np.uint16)
        if image.mode.startswith(("I", "F")):
            return np.array(image)
        if image.has_transparency_data:
            return np.array(image.convert("RGBA"))
        colors = np.array(image if image.mode in ("L", "RGB") else image.convert("RGB"))
        return _from_palette(np.array(image), colors, use) if image.mode == "P" else colors

    # A PNG's own `getexif` decodes the whole image, to look for tags behind it.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return LazyImage(
        image.width, image.height, decode, orientation, image.format in ("JPEG", "MPO")
    )


def _from_palette(indices: Pixels, colors: Pixels, use: Use) -> Pixels:
    """Interpret a palette image, given its (H, W) indices and their (H, W, 3) colours.

    In a mask, greys are coverage. Other colours are labels, and give a boolean mask whose
    background is black or, if no pixel is black, index 0.
    """
    if use != "mask" or (colors == colors[..., :1]).all():
        return colors
    not_black = np.asarray(colors.any(axis=2))
    return np.asarray(indices != 0) if not_black.all() else not_black


def _open_tiff(stream: BinaryIO) -> LazyImage:
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

    page = TiffFile(stream).pages.first
    _check_shape((page.imagelength, page.imagewidth, page.samplesperpixel), page.dtype)
    limits.check_pixels(page.tilewidth, page.tilelength)

    def decode(use: Use) -> Pixels:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if page.imagedepth > 1 or max(ends) > page.parent.filehandle.size:
            raise InputError("the file is cut short, or holds a volume")
        pixels = page.asarray()
        pixels = np.moveaxis(pixels, 0, 2) if page.axes.startswith("S") else pixels
        white = 1 if pixels.dtype.kind in "fb" else np.iinfo(pixels.dtype).max
        space = page.photometric
        if space == PHOTOMETRIC.PALETTE and page.colormap is not None:
            return _from_palette(pixels, page.colormap.T[pixels.astype(int)], use)
        if space == PHOTOMETRIC.MINISWHITE and use != "depth":
            return np.asarray(white - pixels, pixels.dtype)
        if space == PHOTOMETRIC.SEPARATED and page.samplesperpixel == 4:  # CMYK
            return _cast((white - pixels[..., :3]) * (1 - pixels[..., 3:] / white), pixels.dtype)
        if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):  # Premultiplied alpha
            alpha = pixels[..., -1:] / white
            pixels[..., :-1] = _cast(pixels[..., :-1] / np.where(alpha > 0, alpha, 1), pixels.dtype)
        grey_or_rgb = space in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
        if not grey_or_rgb and page.compression != COMPRESSION.JPEG:
            raise InputError(f"TIFF's {PHOTOMETRIC(space).name} colour is not read; use RGB")
        return pixels

    return LazyImage(page.imagewidth, page.imagelength, decode, page.tags.valueof("Orientation", 1))


def _cast(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Convert values to `dtype`. For an integer type, they are rounded and clipped first."""
    if dtype.kind != "f":
        values = values.round().clip(0, np.iinfo(dtype).max)
    return values.astype(dtype)
