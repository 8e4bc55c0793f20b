"""The table of renderers, and the settings that each refuses."""

import pkgutil
import subprocess
import sys

import pytest

from rendopt import InputError
from rendopt.rendering.capabilities import RENDERERS, Capabilities, capabilities, unsupported


@pytest.mark.parametrize("name", RENDERERS)
def test_each_entry_names_a_function(name):
    assert callable(pkgutil.resolve_name(capabilities(name).implementation))


def test_only_the_rasteriser_rasterizes():
    assert [name for name in RENDERERS if capabilities(name).rasterizes] == ["raster"]


def test_a_misspelt_renderer_gets_a_suggestion():
    with pytest.raises(InputError, match="unknown renderer 'rastr'; did you mean 'raster'"):
        capabilities("rastr")


@pytest.mark.parametrize(
    ("renderer", "shading", "samples", "expected"),
    [
        ("raster", "lit", 16, None),
        ("redner", "pathtraced", 7, None),
        ("raster", "albedo", 2, ("samples", "must be 1, 4 or 16, not 2")),
        ("raster", "pathtraced", 4, ("shading", "`pathtraced` needs `renderer: redner`")),
    ],
)
def test_an_unsupported_setting_is_named_with_its_remedy(renderer, shading, samples, expected):
    assert unsupported(renderer, shading, samples) == expected


def test_a_new_entry_is_checked_like_the_others(monkeypatch):
    monkeypatch.setitem(RENDERERS, "toy", Capabilities("toy:Toy", ("albedo",), (1, 2)))
    assert unsupported("toy", "albedo", 2) is None
    assert unsupported("toy", "albedo", 4) == ("samples", "must be 1 or 2, not 4")
    assert unsupported("toy", "lit", 1) == ("shading", "`lit` needs `renderer: raster or redner`")


def test_the_table_does_not_import_torch():
    code = "import sys, rendopt.rendering.capabilities; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
