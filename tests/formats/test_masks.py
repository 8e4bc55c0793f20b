"""What masks, transparency and saturated depths are taken to mean."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import OpenEXR
import pytest
import torch
from PIL import Image

from rendopt.formats import images
from rendopt.formats.masks import kind_of_set

Y, X = np.mgrid[:90, :120]


def depth_inside_disc(radius, x=60, y=45):
    return radius - np.hypot(X - x, Y - y)


def disc(*placement):
    return depth_inside_disc(*placement) > 0


def between(left, top, right, bottom):
    return (left <= X) & (right > X) & (top <= Y) & (bottom > Y)


@pytest.mark.parametrize(
    ("masks", "kind"),
    [
        pytest.param([disc(20)], "outline", id="an island"),
        pytest.param([disc(25, 50, 80), disc(30, 70, 75)], "outline", id="cut off below"),
        pytest.param([disc(20), disc(30), disc(70)], "outline", id="with a close-up"),
        pytest.param([X > 12, ~disc(20)], "ignore", id="passers-by"),
        pytest.param([X >= 0], "ignore", id="all white"),
        pytest.param([between(2, 2, 118, 88)], "ignore", id="a rim"),
        pytest.param([Y > 60], None, id="the ground below a sky"),
        pytest.param([disc(44), disc(44) & ~disc(8, 30)], None, id="a fisheye's circle"),
        pytest.param([between(30, 20, 90, 70)], None, id="a box"),
    ],
)
def test_the_kind_of_a_sets_masks(masks, kind):
    assert kind_of_set(masks) == kind


@pytest.mark.parametrize(
    "opaque", [X + Y > 0, ~((X == 60) & (Y == 45)), disc(68), between(3, 3, 117, 87)]
)
def test_a_little_transparency_is_no_mask(opaque):
    coverage, ignore = images.split_transparency(torch.tensor(opaque).float())
    assert coverage is None
    assert np.array_equal(ignore, ~opaque)


@pytest.mark.parametrize("opaque", [disc(20), disc(55), between(8, 8, 112, 82), ~disc(15)])
def test_a_cut_out_is_a_mask(opaque):
    coverage, ignore = images.split_transparency(torch.tensor(opaque).float())
    assert np.array_equal(coverage, opaque)
    assert ignore is None


def test_a_mask_file_with_transparent_corners_is_read_by_its_colours():
    white = disc(20) | ~disc(68)
    iio.imwrite("a.png", 255 * np.stack([white, disc(68)], -1).astype(np.uint8))
    mask, gaps = images.read_mask_and_gaps(Path("a.png"))
    assert np.array_equal(mask, disc(20))
    assert np.array_equal(gaps, ~disc(68))


def test_a_mask_that_is_only_alpha_may_cover_nearly_everything():
    iio.imwrite("a.png", 255 * np.stack([X < 0, disc(68)], -1).astype(np.uint8))
    assert np.array_equal(images.read_mask(Path("a.png")), disc(68))


@pytest.mark.parametrize("color", [(128, 0, 0), (0, 0, 128), (0, 255, 0), (40,) * 3, (255,) * 3])
def test_a_mask_saved_as_jpeg_reads_as_the_clean_one(color):
    Image.fromarray((disc(30)[..., None] * color).astype(np.uint8)).save("a.jpg", quality=90)
    mask = images.read_mask(Path("a.jpg"))
    assert mask.unique().tolist() == [0, 1]
    assert (mask.numpy() != disc(30)).sum() < 0.005 * disc(30).sum()


@pytest.mark.parametrize("width", [1, 10])
def test_a_matte_saved_as_jpeg_stays_soft(width):
    matte = np.clip(0.5 + depth_inside_disc(30) / width, 0, 1)
    Image.fromarray((255 * matte).round().astype(np.uint8)).save("a.jpg", quality=95)
    assert np.abs(images.read_mask(Path("a.jpg")).numpy() - matte).max() < 0.1


@pytest.mark.parametrize("kind", ["u1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_a_types_largest_value_is_a_hole_in_depth(kind):
    largest = (np.finfo if kind[0] == "f" else np.iinfo)(kind).max
    np.save("a.npy", np.array([[largest, 200]], kind))
    assert images.read_depth(Path("a.npy")).tolist() == [[0, 200]]


def test_the_largest_half_float_is_a_hole_in_an_exr_file():
    depth = np.array([[65504, 2]], np.float16)
    OpenEXR.File({"type": OpenEXR.scanlineimage}, {"Z": depth}).write("a.exr")
    assert images.read_depth(Path("a.exr")).tolist() == [[0, 2]]
