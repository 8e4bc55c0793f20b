"""Encodes images as animated GIFs, and as data URIs for HTML. Imports no torch."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageSequence

MAX_GIF_FRAMES = 48
"""An animation that must shrink first skips frames, so that the others can stay legible."""


def encode(image: Image.Image, kind: str = "png") -> bytes:
    """Encode an image as a "png", compressed for speed, or as a "jpeg"."""
    data = io.BytesIO()
    image.save(data, kind, compress_level=1, quality=85)
    return data.getvalue()


def encode_gif(frames: Iterable[Image.Image], palette: Image.Image, ms: int | list[int]) -> bytes:
    """Encode RGB frames as a looping GIF.

    Args:
        palette: A quantised image, whose palette all frames share. That keeps still areas from
            flickering, and the file small.
        ms: How long a frame is shown, in milliseconds: one number, or one for each frame.
    """
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    data = io.BytesIO()
    first.save(data, "gif", save_all=True, append_images=rest, duration=ms, loop=0, optimize=False)
    return data.getvalue()


def data_uri(data: bytes, kind: str = "png") -> str:
    """Return the `data:` URI of an encoded image, where `kind` is "png", "jpeg" or "gif"."""
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def file_uris(paths: Sequence[Path], max_bytes: int) -> Iterable[tuple[Path, str]]:
    """Yield each PNG or GIF file with its data URI, shrunk if need be to `max_bytes` in all."""
    all_fit = sum(path.stat().st_size for path in paths) <= max_bytes
    for path in paths:
        if all_fit or path.stat().st_size <= max_bytes // len(paths):
            yield path, data_uri(path.read_bytes(), path.suffix[1:])
        else:
            with Image.open(path) as image:
                yield path, shrunk_uri(image, max_bytes // len(paths))


def shrunk_uri(image: Image.Image, max_bytes: int) -> str:
    """Return the data URI of a JPEG, or of a GIF if animated, scaled down to fit `max_bytes`.

    The limit counts the bytes before base64, which adds a third.
    """
    stride = math.ceil(getattr(image, "n_frames", 1) / MAX_GIF_FRAMES)
    frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(image)][::stride]
    ms = stride * image.info.get("duration", 100)
    kind = "gif" if len(frames) > 1 else "jpeg"
    size = image.size
    while True:
        small = [frame.resize(size, Image.Resampling.BILINEAR) for frame in frames]
        data = encode_gif(small, small[0].quantize(), ms) if small[1:] else encode(small[0], kind)
        if len(data) <= max_bytes or size == (1, 1):
            return data_uri(data, kind)
        # The bytes go roughly with the area. Aiming a tenth lower saves further rounds.
        scale = 0.9 * math.sqrt(max_bytes / len(data))
        size = max(1, int(scale * size[0])), max(1, int(scale * size[1]))
