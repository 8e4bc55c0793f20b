"""Decodes the channels of an OpenEXR file that hold colour, a mask, depth or normals."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import InputError

MAGIC = b"v/1\x01"
_CONVENTIONS = {
    "color": (("combined", "beauty", "rgb", "color", "image"), ("RGBA", "RGB", "YA", "Y")),
    "mask": (("mask", "alpha", "combined"), ("RGBA", "RGB", "YA", "A", "Y", "V")),
    "depth": (("depth", "z"), ("Z", "Y", "V", "R")),
    "normal": (("normal", "n"), ("XYZ", "RGBA", "RGB")),
}
"""For each use: how the names of its layers begin, and its sets of channels, the best first."""


def read_header(stream: BinaryIO) -> tuple[int, int, int]:
    """Return the width and height of the display window, and the file's number of parts."""
    import OpenEXR

    with OpenEXR.File(stream, header_only=True) as file:
        for part in file.parts:
            limits.check_pixels(*_extent(part.header["dataWindow"]))
        return *_extent(file.header()["displayWindow"]), len(file.parts)


def _extent(window: Any) -> tuple[int, int]:
    """Return the width and height of a window, which is given by its first and last pixel."""
    width, height = (int(high) - int(low) + 1 for low, high in zip(*window, strict=True))
    return width, height


def decode(stream: BinaryIO, parts: int, use: str) -> NDArray[np.float32]:
    """Decode the (H, W, 1 to 4) channels for a use, with any alpha last and not premultiplied.

    `parts` is the number of parts in the header. OpenEXR silently skips those it cannot read.
    """
    import OpenEXR

    stream.seek(0)
    with OpenEXR.File(stream, separate_channels=True) as file:
        found = {name: (p, c) for p in file.parts for name, c in p.channels.items()}
        if sum(bool(part.channels) for part in file.parts) < parts:
            raise InputError("the file is damaged or cut short")
        names = _choose_channels(list(found), use)
        pixels = np.stack([_in_display_window(*found[name]) for name in names], axis=2)
    if len(names) in (2, 4):  # The last channel is alpha, by which EXR premultiplies the others.
        pixels[..., :-1] /= np.where(pixels[..., -1:] > 0, pixels[..., -1:], 1)
    return pixels


def _choose_channels(names: list[str], use: str) -> list[str]:
    """Pick, among full names such as "View.Depth.Z", those of the channels that hold `use`."""
    if len(names) == 1:
        return names
    layers: dict[str, dict[str, str]] = {}
    for name in names:
        if name.lower() == use:
            return [name]
        layer, _, channel = name.rpartition(".")
        layers.setdefault(layer, {})[channel.upper()] = name
    prefixes, channel_sets = _CONVENTIONS[use]
    named = [layer for layer in layers if _matches(layer.rpartition(".")[2].lower(), prefixes)]
    # Channels outside any layer are the colour image, so they are the last resort for other uses.
    order = ["", *named] if use == "color" else [*named, ""]
    for layer in layers if len(layers) == 1 else order:
        for channels in channel_sets:
            if set(channels) <= set(layers.get(layer, ())):
                return [layers[layer][channel] for channel in channels]
    raise InputError(f"cannot tell which channels hold the {use}, among {', '.join(names)}")


def _matches(layer: str, prefixes: tuple[str, ...]) -> bool:
    """Tell whether a layer's name has one of the prefixes. A single letter must be all of it."""
    return any(layer == p or (len(p) > 1 and layer.startswith(p)) for p in prefixes)


def _in_display_window(part: Any, channel: Any) -> NDArray[np.float32]:
    """Crop a channel's data window, and pad it with zeros, to the (H, W) display window."""
    display, data = part.header["displayWindow"], part.header["dataWindow"]
    if channel.pixels.shape != _extent(data)[::-1]:
        raise InputError("subsampled channels are not read; save the file as RGB")
    width, height = _extent(display)
    left, top = (data[0] - display[0]).tolist()
    pixels = np.zeros((height, width), np.float32)
    seen = channel.pixels[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    pixels[max(top, 0) :, max(left, 0) :][: seen.shape[0], : seen.shape[1]] = seen
    return pixels
