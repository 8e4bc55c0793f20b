"""What all mesh formats share, and export."""

from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from rendopt import InputError, Material, load_mesh, render
from rendopt.formats import images
from rendopt.formats.export import write_glb, write_obj

from .helpers import TEAPOT_MESH, area, camera, floats, icosphere, noise, quad, scene_of, write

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


def test_all_256_levels_survive_a_round_trip():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    iio.imwrite("a.png", levels)
    color, alpha = images.read_color(Path("a.png"))
    assert alpha is None
    assert color[11, 12].tolist() == pytest.approx([0.5029] * 3, abs=1e-4)
    images.save_image(Path("b.png"), color)
    assert np.array_equal(iio.imread("b.png")[..., 0], levels)


def test_masks_and_depth_are_not_decoded():
    iio.imwrite("grey.png", np.array([[0, 51, 255]], np.uint8))
    iio.imwrite("binary.png", np.array([[0, 1, 1]], np.uint8))
    iio.imwrite("deep.png", np.array([[0, 1234, 65535]], np.uint16))
    np.save("holes.npy", np.array([[np.nan, 1.5, np.inf]]))
    assert images.read_mask(Path("grey.png"))[0].tolist() == pytest.approx([0, 0.2, 1])
    assert images.read_mask(Path("binary.png")).tolist() == [[0, 1, 1]]
    assert images.read_depth(Path("deep.png")).tolist() == [[0, 1234, 65535]]
    assert images.read_depth(Path("holes.npy")).tolist() == [[0, 1.5, 0]]


def test_a_palette_keeps_its_transparency():
    picture = Image.fromarray(np.array([[0, 1]], np.uint8), "P")
    picture.putpalette([0, 0, 0, 255, 0, 0])
    picture.save("a.png", transparency=0)
    color, alpha = images.read_color(Path("a.png"))
    assert (color[0, 1].tolist(), alpha.tolist()) == ([1, 0, 0], [[0, 1]])


def test_vertex_colours_render_alike_from_obj_and_ply():
    lines = ["-1 -1 0 1 0 0", "1 -1 0 0 0.2 0", "1 1 0 0 0 0.8", "-1 1 0 0.4 0.4 0.4"]
    obj = load_mesh(write("a.obj", "".join(f"v {line}\n" for line in lines) + "f 1 2 3 4"))
    ply = load_mesh(write("a.ply", PLY))
    assert obj.colors[0].tolist() == [1, 0, 0]
    torch.testing.assert_close(render(scene_of(ply)).color, render(scene_of(obj)).color)


def test_gltf_nodes_place_and_mirror_their_meshes():
    scene = trimesh.Scene()
    scene.add_geometry(
        trimesh.creation.box(), transform=trimesh.transformations.translation_matrix([5, 0, 0])
    )
    scene.add_geometry(trimesh.creation.box(), transform=np.diag([-2.0, 1, 1, 1]))
    scene.export("a.glb")
    mesh = load_mesh("a.glb")
    assert mesh.bounds.tolist() == [[-1, -0.5, -0.5], [5.5, 0.5, 0.5]]
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(3)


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


@pytest.mark.parametrize(("suffix", "save"), [("obj", write_obj), ("glb", write_glb)])
@pytest.mark.parametrize(
    "make",
    [
        lambda: load_mesh(TEAPOT_MESH),
        lambda: icosphere(color=(0.5, 0.2, 0.05)),
        lambda: icosphere(colors=noise(162, 3)),
        lambda: quad(texture=noise(4, 4, 3), colors=noise(4, 3)),
        two_materials,
    ],
)
def test_an_exported_mesh_renders_as_it_did(make, suffix, save):
    mesh = make()
    save(path := Path(f"my mesh.{suffix}"), mesh)
    cameras = [camera((mesh.bounds[1] * 2 + 1).tolist(), mesh.bounds.mean(0).tolist(), 64, 64)]
    before, after = (render(scene_of(m, cameras=cameras)) for m in (mesh, load_mesh(path)))
    assert before.mask.mean() > 0.05
    assert (after.color - before.color).abs().max() < 0.006
    assert (after.normal - before.normal).abs().max() < 0.001
