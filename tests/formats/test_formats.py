"""What all mesh formats share, and export."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import trimesh

from rendopt import InputError, Material, load_mesh, render
from rendopt.formats.export import write_glb, write_obj

from ..helpers import (
    TEAPOT_MESH,
    area,
    camera,
    fit,
    floats,
    icosphere,
    mesh,
    noise,
    quad,
    scene_of,
    write,
)

PLY = """ply
format ascii 1.0
element vertex 4
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
element face 2
property list uchar int vertex_indices
end_header
-1 -1 0 255 0 0
1 -1 0 0 51 0
1 1 0 0 0 204
-1 1 0 102 102 102
3 0 1 2
3 0 2 3
"""


def test_vertex_colours_render_alike_from_obj_and_ply():
    lines = ["-1 -1 0 1 0 0", "1 -1 0 0 0.2 0", "1 1 0 0 0 0.8", "-1 1 0 0.4 0.4 0.4"]
    obj = load_mesh(write("a.obj", "".join(f"v {line}\n" for line in lines) + "f 1 2 3 4"))
    ply = load_mesh(write("a.ply", PLY))
    assert obj.colors[0].tolist() == [1, 0, 0]
    torch.testing.assert_close(render(scene_of(ply)).color, render(scene_of(obj)).color)


@pytest.mark.parametrize("suffix", ["ply", "stl", "glb"])
def test_other_formats_load_whole_and_are_refused_when_cut_short(suffix):
    ball = trimesh.creation.icosphere(2)
    ball.export(path := Path(f"a.{suffix}"))
    assert area(load_mesh(path)) == pytest.approx(ball.area)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match=rf"^a\.{suffix}: "):
        load_mesh(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.ply", PLY.replace("1 1 0 0", "1 nan 0 0"), "a.ply:15: the vertex holds NaN"),
        ("a.ply", PLY.replace("3 0 2 3", "3 0 2 4"), "a.ply:18: .* not among the 4"),
        ("a.ply", PLY.replace("3 0 2 3\n", ""), "ends after 1 of its 2 face rows"),
        ("a.ply", "<html>", "not a readable mesh"),
        ("a.stl", "", "no faces"),
        ("a.fbx", "", "must end in one of"),
    ],
)
def test_bad_meshes_are_refused(name, text, message):
    with pytest.raises(InputError, match=message):
        load_mesh(write(name, text))


def two_materials():
    card = quad(texture=noise(4, 4, 3))
    materials = (*card.materials, Material(floats([0.1, 0.5, 0.9])))
    return replace(card, materials=materials, face_materials=torch.tensor([1, 0]))


def clamped(*clamps):
    card = quad(texture=noise(4, 4, 3))
    materials = tuple(replace(card.materials[0], clamp=clamp) for clamp in clamps)
    return replace(
        card, uvs=card.uvs * 3 - 1, materials=materials, face_materials=torch.tensor([1, 0])
    )


@pytest.mark.parametrize(("suffix", "save"), [("obj", write_obj), ("glb", write_glb)])
@pytest.mark.parametrize(
    "make",
    [
        lambda: load_mesh(TEAPOT_MESH),
        lambda: icosphere(color=(0.5, 0.2, 0.05)),
        lambda: icosphere(colors=noise(162, 3)),
        lambda: quad(texture=noise(4, 4, 3), colors=noise(4, 3)),
        two_materials,
        lambda: clamped((True, False), (False, True)),
        lambda: clamped(True, False),
    ],
)
def test_an_exported_mesh_renders_as_it_did(make, suffix, save):
    shape = make()
    save(path := Path(f"my mesh.{suffix}"), shape)
    cameras = [camera((shape.bounds[1] * 2 + 1).tolist(), shape.bounds.mean(0).tolist(), 64, 64)]
    before, after = (render(scene_of(m, cameras=cameras)) for m in (shape, load_mesh(path)))
    assert before.mask.mean() > 0.05
    assert (after.color - before.color).abs().max() < 0.006
    assert (after.normal - before.normal).abs().max() < 0.001


@pytest.mark.parametrize("suffix", ["obj", "glb", "stl"])
def test_a_cube_with_seams_is_closed_after_a_per_vertex_fit(suffix):
    box = trimesh.creation.box()
    seams = {"uvs": noise(36, 2), "uv_faces": torch.arange(36).view(-1, 3)}
    cube = mesh(box.vertices, box.faces, materials=(Material(texture=noise(4, 4, 3)),), **seams)
    save = {"obj": write_obj, "glb": write_glb, "stl": lambda path, _: box.export(path)}[suffix]
    save(path := Path(f"a.{suffix}"), cube)
    result = fit(
        {
            "objects": {"a": {"mesh": str(path)}},
            "views": {"orbit": 2, "width": 24, "height": 24},
            "target": {"objects": {"a": {"scale": 0.8}}},
            "parameters": {"a.vertex_translation": {}},
        },
        steps=5,
    )
    loaded = load_mesh(path)
    shift = result.parameters["a.vertex_translation"]
    fitted = trimesh.Trimesh(loaded.vertices + shift, loaded.faces)
    assert len(loaded.vertices) == (8 if suffix == "obj" else 36)
    assert shift.abs().max() > 1e-3
    assert len(fitted.vertices) == 8
    assert fitted.is_watertight


def test_a_doubled_face_shows_one_colour():
    write("a.mtl", "newmtl front\nKd 1 0 0\nnewmtl back\nKd 0 1 0")
    text = "mtllib a.mtl\nv -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
    text += "usemtl back\nf 4 3 2 1\nusemtl front\nf 1 2 3 4"
    seen = render(scene_of(load_mesh(write("a.obj", text)), cameras=[camera((1, 0.7, 3))]))
    assert seen.mask.mean() > 0.2
    torch.testing.assert_close(seen.color, seen.mask[..., None] * floats([1, 0, 0]))
