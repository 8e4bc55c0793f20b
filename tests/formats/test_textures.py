"""Image files as the textures of material slots."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

from rendopt.formats.images import read_texture

RAMP = np.array([[0, 51, 255]], np.uint8)
OTHER = np.full_like(RAMP, 9)
FILES = {
    "grey": RAMP,
    "16-bit grey": RAMP.astype(np.uint16) * 257,
    "grey and alpha": np.dstack([RAMP, OTHER]),
    "RGB": np.dstack([RAMP, OTHER, OTHER]),
    "RGBA": np.dstack([RAMP, OTHER, OTHER, OTHER]),
}


@pytest.mark.parametrize("layout", FILES)
def test_a_linear_slot_of_one_channel_takes_the_first_without_decoding_it(layout):
    iio.imwrite("a.png", FILES[layout])
    texture = read_texture(Path("a.png"), channels=1, color_space="linear")
    assert texture.shape == (1, 3, 1)
    assert texture.flatten().tolist() == pytest.approx([0, 0.2, 1])


def test_an_srgb_slot_decodes_the_same_file():
    iio.imwrite("a.png", RAMP)
    texture = read_texture(Path("a.png"))
    assert texture.shape == (1, 3, 3)
    assert texture[0, 1].tolist() == pytest.approx([0.0331] * 3, abs=1e-4)
