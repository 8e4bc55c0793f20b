"""What a notebook shows of rendopt's objects."""

import rendopt

from ..helpers import ROOT


def test_names_stay_text_in_a_notebook():
    mesh = rendopt.load_mesh(ROOT / "scenes" / "teapot" / "teapot.obj")
    camera = rendopt.Camera.looking((0, 0, 400), (0, 0, 0))
    html = rendopt.Scene({"<b>": rendopt.SceneObject(mesh)}, [camera])._repr_html_()
    assert "<td>&lt;b&gt;.translation</td>" in html
    assert "<b>" not in html
