"""Image files of each kind."""

import struct
import zlib
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import OpenEXR
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from rendopt import InputError
from rendopt.formats import images

from ..helpers import fit

RAMP = (np.arange(4 * 6 * 4).reshape(4, 6, 4) * 677 + 1).astype(np.uint16)
PLANE = np.arange(1, 25, dtype=np.float32).reshape(4, 6)


def png(width, height, bits, kind, rows):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, kind, 0, 0, 0)
    chunks = header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    return Path("a.png")


def exr(channels, **header):
    with OpenEXR.File({"type": OpenEXR.scanlineimage, **header}, channels) as file:
        file.write("a.exr")
    return Path("a.exr")


def test_all_256_levels_survive_a_round_trip():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    iio.imwrite("a.png", levels)
    color, alpha = images.read_color(Path("a.png"))
    assert alpha is None
    assert color[11, 12].tolist() == pytest.approx([0.5029] * 3, abs=1e-4)
    images.save_image(Path("b.png"), color)
    assert np.array_equal(iio.imread("b.png")[..., 0], levels)


@pytest.mark.parametrize(("channels", "kind"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_16_bit_png_is_exact(channels, kind):
    stored = RAMP[..., :channels]
    path = png(6, 4, 16, kind, [row.astype(">u2").tobytes() for row in stored])
    assert np.array_equal(images.read_pixels(path), stored)
    encoded = images.to_srgb(images.read_color(path)[0][..., 0].double())
    assert np.array_equal((encoded * 65535).round(), stored[..., 0])


@pytest.mark.parametrize("stored", [RAMP[..., :3], RAMP[..., :3] / np.float32(9), RAMP[..., :1]])
@pytest.mark.parametrize(
    "options", [{"compression": "lzw"}, {"byteorder": ">"}, {"tile": (16, 16)}]
)
def test_tiff_is_exact(stored, options):
    tifffile.imwrite("a.tif", stored.squeeze(), photometric=stored.shape[2] // 2 + 1, **options)
    assert np.array_equal(images.read_pixels(Path("a.tif")), stored)
    assert images.image_size(Path("a.tif")) == (6, 4)


def test_tiff_planes_and_premultiplied_alpha():
    planes = np.full((4, 2, 5), 0.25, np.float32)
    planes[3] = 0.5
    tifffile.imwrite(
        "a.tif", planes, photometric="rgb", planarconfig="separate", extrasamples=["assocalpha"]
    )
    color, alpha = images.read_color(Path("a.tif"))
    assert color.shape == (2, 5, 3)
    assert color.unique().tolist() == [0.5]
    assert alpha.unique().tolist() == [0.5]


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.tif", "P"), ("a.png", "P"), ("a.bmp", "RGB")],
)
def test_colour_modes_give_the_same_colour(name, mode):
    Image.new("RGB", (8, 8), (255, 102, 0)).convert(mode).save(name)
    assert images.read_color(Path(name))[0][3, 3].tolist() == pytest.approx([1, 0.133, 0], abs=0.01)


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_orientation_is_applied_unless_asked_not_to(name, tag):
    image = Image.fromarray((PLANE * 10).astype(np.uint8))
    path = Path(name)
    image.getexif()[274] = tag
    image.save(path, exif=image.getexif())
    for upright, expected in ((True, ImageOps.exif_transpose(image)), (False, image)):
        assert images.image_size(path, upright=upright) == expected.size
        np.testing.assert_allclose(images.read_depth(path, upright=upright), expected, atol=6)
        assert images.read_color(path, upright=upright)[0].shape[1::-1] == expected.size
        assert images.read_mask(path, upright=upright).shape[::-1] == expected.size
    assert images.read_texture(path).shape == (4, 6, 3)


def test_masks_and_depth_are_not_decoded():
    iio.imwrite("grey.png", np.array([[0, 51, 255]], np.uint8))
    iio.imwrite("deep.png", np.array([[0, 1234, 65534]], np.uint16))
    np.save("holes.npy", np.array([[np.nan, 1.5, np.inf, -1, 1e10]]))
    assert images.read_mask(Path("grey.png"))[0].tolist() == pytest.approx([0, 0.2, 1])
    assert images.read_depth(Path("deep.png")).tolist() == [[0, 1234, 65534]]
    assert images.read_depth(Path("holes.npy")).tolist() == [[0, 1.5, 0, 0, 0]]


@pytest.mark.parametrize(
    ("pixels", "kind", "palette"),
    [
        ([0, 1, 1], bool, None),
        ([0, 1, 1], np.uint8, None),
        ([0, 1, 2], np.uint8, None),
        ([0, 255, 255], np.uint8, None),
        ([0, 255, 255], np.uint16, None),
        ([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8, None),
        ([[200, 0], [0, 255], [9, 255]], np.uint8, None),
        ([0, 1, 2], np.uint8, [0, 0, 0, 128, 0, 0, 0, 64, 0]),
        ([0, 1, 2], np.uint8, [68, 1, 84, 253, 231, 36, 0, 64, 0]),
        ([1, 0, 0], np.uint8, [255, 255, 255, 0, 0, 0]),
    ],
)
def test_masks_of_each_kind_agree(pixels, kind, palette):
    image = Image.fromarray(np.array([pixels], kind))
    if palette:
        image.putpalette(palette)
    image.save("a.png")
    assert images.read_mask(Path("a.png")).tolist() == [[0, 1, 1]]


def test_colour_under_zero_alpha_does_not_change_a_fit():
    def fitted(junk):
        pixels = np.full((16, 16, 4), (junk, junk, 0, 0), np.uint8)
        pixels[3:11, 5:13] = 200, 90, 30, 255
        iio.imwrite("a.png", pixels)
        source = {
            "objects": {"a": {"shape": "sphere"}},
            "views": [{"camera": {"position": [0, 0, 4], "look_at": [0, 0, 0]}, "image": "a.png"}],
            "parameters": {"a.translation": {}},
        }
        return fit(source, steps=3).parameters["a.translation"]

    assert fitted(0).any()
    assert torch.equal(fitted(0), fitted(255))


def test_a_palette_keeps_its_transparency():
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([0, 0, 0, 255, 0, 0])
    image.save("a.png", transparency=0)
    color, alpha = images.read_color(Path("a.png"))
    assert color[0, 1].tolist() == [1, 0, 0]
    assert alpha.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("color", "depth"), [("", "Z"), ("", "depth.V"), ("View.Combined.", "View.Depth.Z")]
)
def test_exr_channels_are_found_by_use(color, depth):
    channels = {color + c: PLANE * k for k, c in enumerate("RGB", 1)} | {depth: PLANE + 100}
    channels |= {f"View.Normal.{c}": PLANE * 0 + (c == "Y") for c in "XYZ"}
    path = exr(channels | {f"{color}A": PLANE * 0 + 0.5})
    assert images.read_color(path)[0][0, 0].tolist() == [2, 4, 6]
    assert images.read_mask(path).unique().tolist() == [0.5]
    assert np.array_equal(images.read_depth(path), PLANE + 100)
    assert images.read_normal(path)[0][0, 0].tolist() == [0, 1, 0]


def test_an_exr_in_parts_needs_them_all():
    parts = [OpenEXR.Part({}, {name: PLANE + k}, name) for k, name in enumerate("YZ")]
    with OpenEXR.File(parts) as file:
        file.write(str(path := Path("a.exr")))
    assert np.array_equal(images.read_depth(path), PLANE + 1)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="cut short"):
        images.read_depth(path)


def test_an_exr_that_stores_part_of_its_frame():
    def window(*corners):
        return tuple(np.array(corners, np.int32).reshape(2, 2))

    path = exr({"Z": PLANE}, dataWindow=window(2, -1, 7, 2), displayWindow=window(0, 0, 4, 3))
    assert images.image_size(path) == (5, 4)
    assert np.array_equal(images.read_depth(path), np.pad(PLANE[1:, :3], [(0, 1), (2, 0)]))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.exr", "a.npy", "deep"])
def test_a_file_cut_short_has_a_size_but_no_pixels(name):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    path = Path(name)
    if name == "deep":
        path = png(60, 40, 16, 2, [row.repeat(2).tobytes() for row in pixels])
    elif name == "a.exr":
        images.write_exr(path, torch.from_numpy(pixels))
    elif name == "a.npy":
        np.save(path, pixels)
    else:
        Image.fromarray(pixels).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    assert images.image_size(path) == (60, 40)
    with pytest.raises(InputError, match=f"^{path}: "):
        images.read_color(path)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_header_that_claims_too_many_pixels(side):
    with Path("a.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (side, side)}
        np.lib.format.write_array_header_1_0(stream, header)
    for path in (png(side, side, 8, 0, []), Path("a.npy")):
        with pytest.raises(InputError, match="than the limit of 160,000,000"):
            images.read_color(path)


@pytest.mark.parametrize(
    ("pixels", "read", "message"),
    [
        (np.zeros((3, 8, 8)), images.read_color, r"shape .* not \(3, 8, 8\)"),
        (np.array([[0, np.nan]]), images.read_color, "NaN or infinity, in row 0, column 1"),
        (np.array([[None]]), images.read_color, "real numbers, not object"),
        (np.array([[[9, 0, 0]]], np.uint8), images.read_depth, "this is a colour picture"),
    ],
)
def test_bad_pixels_are_refused(pixels, read, message):
    np.save("a.npy", pixels)
    with pytest.raises(InputError, match=message):
        read(Path("a.npy"))
