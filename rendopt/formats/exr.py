"""Picks the channels of an OpenEXR file that hold colour, a mask, depth or normals."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import InputError

MAGIC = b"v/1\x01"
_LAYERS = {
    "color": ("combined", "beauty", "rgb", "color", "image"),
    "mask": ("mask", "alpha", "combined"),
    "depth": ("depth", "z"),
    "normal": ("normal", "n"),
}
"""How the names of layers begin, for each use."""
_CHANNELS = {
    "color": ("RGBA", "RGB", "YA", "Y"),
    "mask": ("RGBA", "RGB", "YA", "A", "Y", "V"),
    "depth": ("Z", "Y", "V", "R"),
    "normal": ("XYZ", "RGBA", "RGB"),
}


def size(stream: BinaryIO) -> tuple[int, int]:
    import OpenEXR

    stream.seek(0)
    with OpenEXR.File(stream, header_only=True) as file:
        for part in file.parts:
            limits.check_pixels(*_extent(part.header["dataWindow"]))
        return _extent(file.header()["displayWindow"])


def _extent(window: Any) -> tuple[int, int]:
    width, height = (int(high) - int(low) + 1 for low, high in zip(*window, strict=True))
    return width, height


def decode(stream: BinaryIO, use: str) -> NDArray[np.float32]:
    import OpenEXR

    stream.seek(0)
    with OpenEXR.File(stream, header_only=True) as file:
        parts = len(file.parts)
    stream.seek(0)
    with OpenEXR.File(stream, separate_channels=True) as file:
        found = {name: (p, c) for p in file.parts for name, c in p.channels.items()}
        if sum(bool(part.channels) for part in file.parts) < parts:  # It skips what it cannot read.
            raise InputError("the file is damaged or cut short")
        names = _choose(list(found), use)
        pixels = np.stack([_displayed(*found[name]) for name in names], axis=2)
    if len(names) in (2, 4):  # EXR is premultiplied.
        pixels[..., :-1] /= np.where(pixels[..., -1:] > 0, pixels[..., -1:], 1)
    return pixels


def _choose(names: list[str], use: str) -> list[str]:
    if len(names) == 1:
        return names
    layers: dict[str, dict[str, str]] = {}
    for name in names:
        if name.lower() == use:
            return [name]
        layer, _, channel = name.rpartition(".")
        layers.setdefault(layer, {})[channel.upper()] = name
    named = [layer for layer in layers if _is_for(layer.rpartition(".")[2].lower(), use)]
    # Channels outside any layer are the picture itself, so they are the last resort for the rest.
    order = ["", *named] if use == "color" else [*named, ""]
    for layer in layers if len(layers) == 1 else order:
        for channels in _CHANNELS[use]:
            if set(channels) <= set(layers.get(layer, ())):
                return [layers[layer][channel] for channel in channels]
    raise InputError(f"cannot tell which channels hold the {use}, among {', '.join(names)}")


def _is_for(layer: str, use: str) -> bool:
    return any(layer == w or (len(w) > 1 and layer.startswith(w)) for w in _LAYERS[use])


def _displayed(part: Any, channel: Any) -> NDArray[np.float32]:
    """The whole frame, of which a file may store a part, or more than all."""
    frame, stored = part.header["displayWindow"], part.header["dataWindow"]
    if channel.pixels.shape != _extent(stored)[::-1]:
        raise InputError("subsampled channels are not read; save the file as RGB")
    (width, height), (left, top) = _extent(frame), (stored[0] - frame[0]).tolist()
    pixels = np.zeros((height, width), np.float32)
    seen = channel.pixels[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    pixels[max(top, 0) :, max(left, 0) :][: seen.shape[0], : seen.shape[1]] = seen
    return pixels
