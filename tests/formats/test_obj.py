"""OBJ and MTL files as people have them."""

import re
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rendopt import InputError, RendoptWarning, inputs, limits, load_mesh, render

from ..helpers import area, camera, floats, scene_of, write, write_png

CORNERS = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
UVS = "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
TEXTURED = f"mtllib a.mtl\n{CORNERS}{UVS}usemtl m\nf 1/1 2/2 3/3 4/4\n"


def load(text, library=None):
    if library is not None:
        write("a.mtl", library)
    return load_mesh(write("a.obj", text))


def centre_color(mesh):
    return render(scene_of(mesh)).color[0, 16, 16].tolist()


def test_vertices_keep_their_order_and_count():
    mesh = load("v 9 9 9\n" + CORNERS + "v 1 1 0\n" + UVS + "f 5/1 3/2 2/3\nf 6/4 3/1 2/2\n")
    assert mesh.vertices.tolist() == [
        [9, 9, 9],
        [-1, -1, 0],
        [1, -1, 0],
        [1, 1, 0],
        [-1, 1, 0],
        [1, 1, 0],
    ]
    assert mesh.faces.tolist() == [[4, 2, 1], [5, 2, 1]]
    assert mesh.uv_faces.tolist() == [[0, 1, 2], [3, 0, 1]]


def test_relative_indices_count_from_the_lines_so_far():
    block = "v {0} 0 0\nv {0} 1 0\nv {0} 0 1\nvt 0 {0}\nvn 1 0 0\nf -3/-1/-1 -2/-1/-1 -1/-1/-1\n"
    mesh = load(block.format(0) + block.format(1))
    assert mesh.faces.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert mesh.uv_faces.tolist() == mesh.normal_faces.tolist() == [[0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("first", range(6))
@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("axes", ["{0} {1} 0", "0 {0} {1}", "{1} 5 {0}"])
def test_a_concave_face_keeps_its_area(first, way, axes):
    outline = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
    vertices = "".join(f"v {axes.format(*point)}\n" for point in outline)
    order = " ".join(str((first + way * k) % 6 + 1) for k in range(6))
    assert area(load(f"{vertices}f {order}\n")) == pytest.approx(3)


@pytest.mark.parametrize("seed", range(10))
def test_a_jagged_star_keeps_its_area(seed):
    angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    radii = np.random.default_rng(seed).uniform(0.1, 1, 30)
    vertices = "".join(
        f"v {r * np.cos(a)} {r * np.sin(a)} 0\n" for a, r in zip(angles, radii, strict=True)
    )
    expected = (radii * np.roll(radii, 1)).sum() * np.sin(angles[1]) / 2
    assert area(load(vertices + "f " + " ".join(map(str, range(1, 31))))) == pytest.approx(
        expected, 1e-5
    )


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "   ").replace("\n", " \n\n  "),
        lambda text: text.replace("\n", " # a note / 1\n"),
        lambda text: text.replace("2/2", "2/2 \\\n"),
        lambda text: text.replace(" 0\nv", " 0.0e+00 1.0\nv"),
        lambda text: text.rstrip(),
    ],
)
def test_spelling_does_not_matter(respell):
    text = f"{CORNERS}{UVS}f 1/1 2/2 3/3 4/4\n"
    clean = load(text)
    other = load(respell(text))
    for name in ("vertices", "faces", "uvs", "uv_faces"):
        assert torch.equal(getattr(other, name), getattr(clean, name))


def test_a_comment_in_another_encoding_is_harmless(tmp_path):
    (tmp_path / "a.obj").write_bytes(f"# modèle\n{CORNERS}f 1 2 3\n".encode("latin-1"))
    assert area(load_mesh(tmp_path / "a.obj")) == 2


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("v 1 nan 0\nf 1 2 3", r"a\.obj:5: the vertex holds NaN"),
        ("v 1 1e99 0\nf 1 2 3", r"a\.obj:5: the vertex holds NaN or infinity"),
        ("v 1 2\nf 1 2 3", r"a\.obj:5: a vertex needs three"),
        ("v 1,5 2,5 0\nf 1 2 3", r"a\.obj:5: '1,5' is not a number"),
        ("f 1 2 3\nf 1 2 5", r"a\.obj:6: .* not among the 4"),
        ("f 1 2 0", r"a\.obj:5: .* not among the 4"),
        ("f 1 2 -5", r"a\.obj:5: .* not among the 4"),
        ("f 1 2 99999999999999999999999", r"a\.obj:5: .* not among the 4"),
        ("f 1 2 3\nf 1 2", r"a\.obj:6: a face needs three"),
        ("f 1 2 x", r"a\.obj:5: 'x' is not an index"),
        ("f 1 2 3.5", r"a\.obj:5: '3.5' is not an index"),
        ("f 1/1/1/1 2 3", r"a\.obj:5: a corner is written"),
        ("f 1 2 3\nf /1 2 3 4", r"a\.obj:6: a corner is written"),
        ("f 1 2 \\\n3\nf 1 2 9", r"a\.obj:7: .* not among the 4"),
        ("", r"a\.obj: no vertices and faces"),
    ],
)
def test_bad_geometry_is_refused_with_its_line(tail, message):
    with pytest.raises(InputError, match=message):
        load(CORNERS + tail)


@pytest.mark.parametrize(
    ("text", "library", "message", "color"),
    [
        (TEXTURED, None, "'a.mtl' not found", [0.5] * 3),
        (TEXTURED, "newmtl m\nKd 0 1 0\nmap_Kd gone.png", "'gone.png' not found", [0, 1, 0]),
        (TEXTURED, "newmtl other\nKd 0 1 0", "'m' is not in the library", [0.5] * 3),
        (
            TEXTURED.replace("3/3", "3/9"),
            "newmtl m\nKd 0 1 0\nmap_Kd red.png",
            "vt|no UVs",
            [0, 1, 0],
        ),
        (CORNERS + "f 1//1 2//1 3//1 4//1", None, "names a vn that is missing", [0.5] * 3),
        (CORNERS + "vn -1.#IND 0 x\nvn a b c\nf 1//1 2//1 3//1 4//1", None, "ignoring", [0.5] * 3),
    ],
)
def test_missing_optional_data_warns_and_falls_back(text, library, message, color):
    write_png("red.png", (255, 0, 0))
    with pytest.warns(RendoptWarning, match=message):
        mesh = load(text, library)
    assert centre_color(mesh) == color
    assert render(scene_of(mesh)).normal[0, 16, 16].tolist() == pytest.approx([0, 0, 1])


def test_a_lone_material_applies_without_usemtl():
    write_png("red.png", (255, 0, 0))
    mesh = load(TEXTURED.replace("usemtl m\n", ""), "newmtl m\nmap_Kd red.png")
    assert centre_color(mesh) == [1, 0, 0]


@pytest.mark.parametrize(
    "spelling",
    [
        "maps/red 1.png",
        "maps\\red 1.png",
        "/maps/red 1.png",
        '"maps/red 1.png"',
        ".\\Maps\\RED 1.PNG",
        "C:\\work\\model\\maps\\red 1.png",
        "-bm 0.5 -s 1 1 1 -o 0 0 -blendu on -mm 0 1 maps/red 1.png",
    ],
)
def test_spellings_of_a_texture_find_the_same_file(spelling):
    write_png("maps/red 1.png", (255, 0, 0))
    mesh = load(TEXTURED, f"newmtl m\nKd 0.5 0.5 0.5\nmap_Kd {spelling}\n")
    assert centre_color(mesh) == [1, 0, 0]


def test_map_options_scale_shift_and_clamp():
    write_png("2.png", (255, 0, 0))
    mesh = load(TEXTURED, "newmtl m\nmap_Kd -s 2 3 -o 0.25 0.5 0 -clamp on 2.png")
    assert mesh.uvs[mesh.uv_faces[0]].tolist() == [[0.25, 0.5], [2.25, 0.5], [2.25, 3.5]]
    assert mesh.materials[0].clamp


def test_a_damaged_texture_is_an_error():
    write("red.png", "not a picture")
    with pytest.raises(InputError, match=r"red\.png: not a readable image"):
        load(TEXTURED, "newmtl m\nmap_Kd red.png")


def test_each_face_shows_its_own_material():
    write_png("red.png", (255, 0, 0), size=4)
    write_png("green.png", (0, 255, 0), size=7)
    text = "mtllib a.mtl\n" + UVS
    for x, name in zip((-3, -1, 1), ("first one", "plain", "second"), strict=True):
        text += f"v {x} -1 0\nv {x + 2} -1 0\nv {x + 2} 1 0\nv {x} 1 0\n"
        text += f"usemtl {name}\nf -4/1 -3/2 -2/3 -1/4\n"
    library = "newmtl second\nmap_Kd green.png\nnewmtl first one\nmap_Kd red.png\n"
    library += "newmtl plain\nKd 0 0 0.25"
    color = render(scene_of(load(text, library), cameras=[camera((0, 0, 8))])).color[0, 16]
    torch.testing.assert_close(color[[6, 16, 26]], floats([[1, 0, 0], [0, 0, 0.25], [0, 1, 0]]))


def test_the_files_normals_are_used_and_follow_a_deformation():
    scene = scene_of(load(CORNERS + "vn 0.6 0 0.8\nf 1//1 2//1 3//1 4//1"))
    assert render(scene).normal[0, 16, 16].tolist() == pytest.approx([0.6, 0, 0.8])
    scene["a.vertex_translation"] = 0.1
    assert render(scene).normal[0, 16, 16].tolist() == pytest.approx([0.6, 0, 0.8])
    scene["a.vertex_translation"] = scene.objects["a"].mesh.vertices[:, 1:2] * floats([0, 0, 0.2])
    assert render(scene).normal[0, 16, 16, 1] == pytest.approx(-0.2, abs=0.02)


def test_every_file_read_is_noted():
    write_png("red.png", (255, 0, 0))
    with inputs.recording() as read:
        load(TEXTURED, "newmtl m\nmap_Kd red.png")
    assert {path.name for path in read} == {"a.obj", "a.mtl", "red.png"}


def test_polygons_count_as_their_triangles(monkeypatch):
    monkeypatch.setattr(limits, "TRIANGLES", 3)
    with pytest.raises(InputError, match=r"a\.obj: 4 triangles are more than the limit of 3"):
        load(CORNERS + "f 1 2 3 4\n" * 2)


SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
FORMS = ["{0}", "{0}/{1}", "{0}//{2}", "{0}/{1}/{2}", "{0}//", "{0}/{1}/"]


@SEEDED
@given(st.data())
def test_any_mesh_in_any_spelling_is_read_back(data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    tables = {"v": [], "vt": [], "vn": []}
    lines = []
    corners = []
    for _ in range(pick(1, 2, 3)):
        for keyword, rows in tables.items():
            row = st.tuples(*[st.floats(-1e6, 1e6, width=32)] * (2 if keyword == "vt" else 3))
            for values in data.draw(st.lists(row, min_size=1, max_size=3)):
                rows.append(list(values))
                lines.append([keyword, *map(pick("{!r}", "{:+.9E}").format, values)])
        lines.append([pick("# f 1 2 3 \\", "g f", "s off", "vp 1 2", "")])
        for _ in range(pick(1, 2)):
            lines.append(["f"])
            for _ in range(3):
                form = pick(*FORMS)
                rows = list(tables.values())
                indices = [pick(*range(len(table))) for table in rows]
                lines[-1].append(
                    form.format(
                        *(pick(k + 1, k - len(t)) for k, t in zip(indices, rows, strict=True))
                    )
                )
                corners.append(
                    [rows[n][k] if f"{{{n}}}" in form else None for n, k in enumerate(indices)]
                )
    gap = pick(" ", "\t", "  ", " \\\n")
    end = pick("\n", "\r\n", " # 1/2\n", "\n\n \t")
    mesh = load("".join(gap.join(words) + end for words in lines))
    assert mesh.vertices.tolist() == tables["v"]
    found = (
        (mesh.vertices, mesh.faces),
        (mesh.uvs, mesh.uv_faces),
        (mesh.normals, mesh.normal_faces),
    )
    for (table, faces), expected in zip(found, zip(*corners, strict=True), strict=True):
        if any(expected):
            assert table[faces.ravel()].tolist() == [e or [0] * table.shape[1] for e in expected]
        else:
            assert table is None


@SEEDED
@given(st.lists(st.floats(0.05, 1), min_size=4, max_size=12), st.permutations(range(3)))
def test_any_star_shaped_face_keeps_its_area(radii, axes):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) + 0.3
    points = np.stack([np.cos(angles) * radii, np.sin(angles) * radii, angles * 0], 1)[:, axes]
    text = "".join(f"v {x} {y} {z}\n" for x, y, z in points)
    expected = (radii * np.roll(radii, 1)).sum() * np.sin(2 * np.pi / len(radii)) / 2
    face = " ".join(str(k + 1) for k in range(len(radii)))
    assert area(load(f"{text}f {face}")) == pytest.approx(expected, 1e-4)


@SEEDED
@given(st.integers(0, 90), st.integers(0, 6), st.text("0159-+./\\ \n#efv_é", max_size=4))
def test_any_damage_gives_a_mesh_or_names_its_line(start, length, junk):
    text = f"{CORNERS}{UVS}f 1/1 2/2 3/3 -1/-1\n"
    with warnings.catch_warnings(action="ignore", category=RendoptWarning):
        try:
            assert load(text[:start] + junk + text[start + length :]).vertices.isfinite().all()
        except InputError as error:
            assert re.match(r"a\.obj(:\d+: |: no vertices and faces)", str(error))
