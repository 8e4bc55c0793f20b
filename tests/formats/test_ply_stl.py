"""PLY and STL files as people have them."""

import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from rendopt import InputError, RendoptWarning, inputs, load_mesh, render

from ..helpers import SQUARE, area, scene_of, write, write_png

FORMS = ["ascii", "binary_little_endian", "binary_big_endian"]
CODES = {"uchar": "B", "ushort": "H", "int": "i", "float": "f", "double": "d"}
XYZ = ["float x", "float y", "float z"]
RGB = ["uchar red", "uchar green", "uchar blue"]
INDICES = "list uchar int vertex_indices"
CORNER_UVS = [0, 0, 1, 0, 1, 1, 0, 1]
ELL = [[0, 0, 0], [2, 0, 0], [2, 1, 0], [1, 1, 0], [1, 2, 0], [0, 2, 0]]


def ply(form, vertex, face, comments=(), **others):
    """Each element is its properties and its rows."""
    header = ["ply", f"format {form} 1.0", *(f"comment {c}" for c in comments)]
    body = b""
    for name, (properties, rows) in {"vertex": vertex, **others, "face": face}.items():
        header += [f"element {name} {len(rows)}", *(f"property {p}" for p in properties)]
        for row in rows:
            codes = ">" if "big" in form else "<"
            values = []
            for words, value in zip(map(str.split, properties), row, strict=True):
                listed = words[0] == "list"
                codes += (
                    CODES[words[1]] + CODES[words[2]] * len(value) if listed else CODES[words[0]]
                )
                values += [len(value), *value] if listed else [value]
            line = " ".join(map(str, values)).encode() + b"\n"
            body += line if form == "ascii" else struct.pack(codes, *values)
    Path("a.ply").write_bytes("\n".join([*header, "end_header\n"]).encode() + body)
    return Path("a.ply")


def square(form="ascii", indices=(0, 1, 2, 3)):
    return ply(form, (XYZ, SQUARE), ([INDICES], [[[0, 1, 2]], [indices]]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("polygons", "expected"),
    [
        ([[0, 1, 2], [0, 4, 5]], 2),
        ([[0, 1, 2], [2, 3, 4, 5, 0, 1], [0, 1, 3, 5]], 1 + 3 + 2),
        ([[2, 3, 4, 0], [0, 2, 3, 4]], 2),
    ],
)
def test_polygons_of_any_size_keep_their_area(form, polygons, expected):
    face = ["uchar flags", "list ushort int vertex_index", "float quality"]
    edge = ["int vertex1", "int vertex2"], [[0, 1]]
    vertex = ["double x", "double y", "double z"], ELL
    mesh = load_mesh(ply(form, vertex, (face, [[7, p, 0.5] for p in polygons]), edge=edge))
    assert mesh.vertices.tolist() == ELL
    assert area(mesh) == pytest.approx(expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("names", ["s t", "texture_u texture_v", "per face"])
@pytest.mark.parametrize("spelling", ["my map.png", "C:\\scans\\My Map.png"])
def test_a_texture_lies_as_it_does_in_an_obj(form, names, spelling):
    write_png("my map.png", (255, 0, 0))
    vertex = (XYZ, SQUARE)
    face = ([INDICES], [[[0, 1, 2, 3]]])
    if names == "per face":
        face = [INDICES, "list uchar float texcoord"], [[[0, 1, 2, 3], CORNER_UVS]]
    else:
        rows = [[*p, (p[0] + 1) / 2, (p[1] + 1) / 2] for p in SQUARE]
        vertex = XYZ + [f"float {name}" for name in names.split()], rows
    with inputs.recording() as read:
        mesh = load_mesh(ply(form, vertex, face, [f"TextureFile {spelling}"]))
    assert {path.name for path in read} == {"a.ply", "my map.png"}
    assert torch.equal(mesh.uvs[mesh.uv_faces], (mesh.vertices[mesh.faces][..., :2] + 1) / 2)
    assert render(scene_of(mesh)).color[0, 16, 16].tolist() == [1, 0, 0]


def test_faces_choose_among_textures():
    write_png("red.png", (255, 0, 0))
    properties = [INDICES, "list uchar float texcoord", "int texnumber"]
    rows = [[[0, 1, 2], CORNER_UVS[:6], 1], [[0, 2, 3], CORNER_UVS[:6], 0]]
    path = ply(
        "ascii", (XYZ, SQUARE), (properties, rows), ["TextureFile gone.png", "TextureFile red.png"]
    )
    with pytest.warns(RendoptWarning, match="'gone.png' not found"):
        color = render(scene_of(load_mesh(path))).color[0]
    assert color[20, 20].tolist() == [1, 0, 0]
    assert color[10, 10].tolist() == [0.5] * 3


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("kind", "top"), [("uchar", 255), ("ushort", 65535), ("float", 1)])
def test_vertex_colours_are_scaled_by_their_type(form, kind, top):
    properties = XYZ + [name.replace("uchar", kind) for name in RGB]
    rows = [[*p, top, top // 5 or 0.2, 0] for p in SQUARE]
    mesh = load_mesh(ply(form, (properties, rows), ([INDICES], [[[0, 1, 2]]])))
    assert mesh.colors[3].tolist() == pytest.approx([1, 0.0331, 0], abs=1e-4)


def test_face_colours_keep_their_edges():
    rows = [[[0, 1, 2], 255, 0, 0], [[0, 2, 3], 0, 0, 255]]
    color = render(scene_of(load_mesh(ply("ascii", (XYZ, SQUARE), ([INDICES, *RGB], rows))))).color
    assert color[0, 17, 17].tolist() == [1, 0, 0]
    assert color[0, 14, 14].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace("\n", " \n\n").replace(" ", "\t"),
        lambda text: text.replace("2\n4 0 1 2 3", "2 9 1\n4 0 1 2 3 9 1"),
    ],
)
def test_spelling_does_not_matter(respell):
    assert area(load_mesh(write("b.ply", respell(square().read_text())))) == 6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("face 2", "face 4000000000", "4,000,000,000 face rows are more than the limit"),
        ("face 2", "face 1", r"ply:15: more rows than the header counts"),
        ("float y", "real y", r"ply:5: cannot read the header line 'property real y'"),
        ("\n1 1 0", "\n1 1", r"ply:12: the row has fewer numbers"),
        ("\n1 1 0", "\n1 1 0 5", r"ply:12: the row has more numbers"),
        ("\n1 1 0", "\n1 1,5 0", r"ply:12: '1,5' is not a number"),
        ("4 0 1 2 3", "4000000000 0 1 2 3", r"ply:15: the row has fewer numbers"),
        ("4 0 1 2 3", "2 0 1", r"ply:15: a face needs three corners"),
        ("end_header", "", "ends inside its header"),
    ],
)
def test_bad_text_is_refused_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message):
        load_mesh(write("b.ply", square().read_text().replace(old, new)))


@pytest.mark.parametrize("form", FORMS[1:])
def test_bad_binary_is_refused_with_its_row(form):
    with pytest.raises(InputError, match=r"a\.ply: face 1: .* not among the 4"):
        load_mesh(square(form, (0, 1, -1)))
    data = square(form).read_bytes()
    for cut in range(1, 4 * 12 + 13 + 17 + 1):
        Path("b.ply").write_bytes(data[:-cut])
        with pytest.raises(InputError, match=r"ends after \d of its (2 face|4 vertex) rows"):
            load_mesh("b.ply")


def test_a_binary_stl_may_begin_like_a_text_one():
    data = b"solid cube".ljust(80) + trimesh.creation.box().export(file_type="stl")[80:]
    Path("a.stl").write_bytes(data)
    assert area(load_mesh("a.stl")) == 6
    for damaged, message in [
        (data[:-60], "ends after 10 of its 12 triangles"),
        (data + data[84:], "counts 12 triangles, but the file has room for 24"),
        (bytes(80) + struct.pack("<I", 4_000_000_000), "4,000,000,000 triangles are more than"),
        (data[:-6] + np.float32("nan").tobytes() + b"\0\0", "triangle 11 holds NaN"),
    ]:
        Path("a.stl").write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            load_mesh("a.stl")


def test_a_text_stl_may_hold_several_bodies():
    one, two = (trimesh.creation.box([s] * 3).export(file_type="stl_ascii") for s in (1, 2))
    text = f"{one}\n{two.upper()}".replace("solid", "solid vertex 1")
    assert area(load_mesh(write("a.stl", text.replace("\n", "\r\n")))) == 30
    with pytest.raises(InputError, match="ends after 23 triangles, without 'endsolid'"):
        load_mesh(write("a.stl", text[: text.rindex("FACET NORMAL")]))
    with pytest.raises(InputError, match=r"a\.stl:4: 'x-0\.5' is not a number"):
        load_mesh(write("a.stl", one.replace("vertex ", "vertex x", 1)))
