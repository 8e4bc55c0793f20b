"""glTF's accessors, nodes and textures."""

import base64
import json
import math
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
import trimesh

from rendopt import InputError, RendoptWarning, inputs, load_mesh, render

from ..helpers import SQUARE, area, pixel_camera, scene_of, write, write_png

COMPONENTS = {"i1": 5120, "u1": 5121, "u2": 5123, "f4": 5126}
REPEAT = 10497
CLAMP = 33071
MIRROR = 33648
QUARTER_TURN = [0, 0, math.sqrt(0.5), math.sqrt(0.5)]


class Gltf(dict):
    """A file of one square, for a test to change."""

    def __init__(self, corners=SQUARE):
        super().__init__(asset={"version": "2.0"}, accessors=[], bufferViews=[])
        self.data = b""
        self.attributes = {"POSITION": self.add(corners)}
        self.primitive = {
            "attributes": self.attributes,
            "indices": self.add([0, 1, 2, 0, 2, 3], "u2"),
        }
        self.update(
            meshes=[{"primitives": [self.primitive]}], nodes=[{"mesh": 0}], scenes=[{"nodes": [0]}]
        )

    def view(self, values, kind="f4", **extra):
        data = np.array(values, kind).tobytes()
        place = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
        self["bufferViews"].append(place | extra)
        self.data += data + bytes(-len(data) % 4)
        return len(self["bufferViews"]) - 1

    def add(self, values, kind="f4", **extra):
        width = np.size(values[0])
        entry = {"bufferView": self.view(values, kind), "componentType": COMPONENTS[kind]}
        entry |= {"count": len(values), "type": {1: "SCALAR", 16: "MAT4"}.get(width, f"VEC{width}")}
        self["accessors"].append(entry | extra)
        return len(self["accessors"]) - 1

    def texture(self, uri, sampler=None, **use):
        self.primitive["material"] = 0
        self.update(
            images=[{"uri": uri}], samplers=[sampler or {}], textures=[{"source": 0, "sampler": 0}]
        )
        self["materials"] = [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0, **use}}}]

    def load(self, uri=None):
        uri = uri or "data:application/octet-stream;base64," + base64.b64encode(self.data).decode()
        self["buffers"] = [{"uri": uri, "byteLength": len(self.data)}]
        return load_mesh(write("a.gltf", json.dumps(self)))


@pytest.mark.parametrize("based", [True, False])
def test_sparse_accessors_replace_rows(based):
    file = Gltf()
    indices = {"bufferView": file.view([1, 3], "u1"), "componentType": 5121}
    values = {"bufferView": file.view([[5, 0, 0], [0, 7, 0]])}
    file["accessors"][0]["sparse"] = {"count": 2, "indices": indices, "values": values}
    if not based:
        del file["accessors"][0]["bufferView"]
    rest = SQUARE if based else [[0, 0, 0]] * 4
    assert file.load().vertices.tolist() == [rest[0], [5, 0, 0], rest[2], [0, 7, 0]]


def test_interleaved_and_quantised_positions():
    file = Gltf()
    view = file.view([[9, *(127 * c for c in corner)] for corner in SQUARE], "i1", byteStride=4)
    file["accessors"][0] |= {
        "bufferView": view,
        "byteOffset": 1,
        "componentType": 5120,
        "normalized": True,
    }
    file["extensionsRequired"] = ["KHR_mesh_quantization"]
    assert file.load().vertices.tolist() == SQUARE


@pytest.mark.parametrize(("mode", "order"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_strips_and_fans_keep_their_winding(mode, order):
    file = Gltf()
    file.primitive |= {"mode": mode, "indices": file.add(order, "u1")}
    mesh = file.load()
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).face_normals.tolist() == [[0, 0, 1]] * 2
    assert area(mesh) == 4


def test_nested_instanced_and_mirrored_nodes():
    file = Gltf()
    file.attributes["NORMAL"] = file.add([[0.6, 0, 0.8]] * 4)
    shift = np.eye(4)
    shift[0, 3] = 10
    file["nodes"] = [
        {"children": [1, 2], "rotation": QUARTER_TURN},
        {"mesh": 0, "matrix": shift.T.ravel().tolist()},
        {"mesh": 0, "scale": [-2, 1, 1], "translation": [0, 0, 3]},
        {"mesh": 0, "translation": [99, 0, 0]},
    ]
    mesh = file.load()
    np.testing.assert_allclose(mesh.bounds, [[-1, -2, 0], [1, 11, 3]], atol=1e-6)
    np.testing.assert_allclose(
        mesh.normals[[0, 4]], [[0, 0.6, 0.8], [0, -0.3511, 0.9363]], atol=1e-4
    )
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).face_normals[:, 2].tolist() == [1] * 4


def test_instances_morphs_and_skins_are_posed():
    file = Gltf()
    file.primitive["targets"] = [{"POSITION": file.add([[0, 0, 4]] * 4)}]
    file["meshes"][0]["weights"] = [0.5]
    rows = {"TRANSLATION": file.add([[0, 0, 0], [5, 0, 0]])}
    file["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": rows}}
    assert file.load().bounds.tolist() == [[-1, -1, 2], [6, 1, 2]]
    file["nodes"] = [{"mesh": 0, "skin": 0, "scale": [9, 9, 9]}, {}, {"translation": [8, 0, 0]}]
    inverse = np.eye(4)
    inverse[3, 0] = -4
    file["skins"] = [{"joints": [1, 2], "inverseBindMatrices": file.add([np.eye(4), inverse])}]
    file.attributes["JOINTS_0"] = file.add([[0, 1, 0, 0]] * 4, "u1")
    file.attributes["WEIGHTS_0"] = file.add([[0.75, 0.25, 0, 0]] * 4)
    assert file.load().bounds.tolist() == [[0, -1, 2], [2, 1, 2]]


def test_primitives_that_share_positions_take_only_the_vertices_they_use():
    file = Gltf()
    halves = [file.add(half, "u1") for half in ([0, 1, 2], [0, 2, 3])]
    file["meshes"][0]["primitives"] = [file.primitive | {"indices": half} for half in halves]
    assert len(file.load().vertices) == 6
    assert area(file.load()) == 4


@pytest.mark.parametrize("across", [REPEAT, CLAMP, MIRROR])
@pytest.mark.parametrize("down", [REPEAT, CLAMP, MIRROR])
def test_wrap_modes_pick_the_right_texels(across, down):
    """Each pixel's centre lies on one texel's, and UVs go from -1 to 2."""
    texels = np.array([[[0, 0, 0], [255, 0, 0]], [[0, 255, 0], [255, 255, 0]]], np.uint8)
    iio.imwrite("a.png", texels)
    file = Gltf([[3 * x + 2.5, 3 * y + 2.5, 1] for x, y, _ in SQUARE])
    file.attributes["TEXCOORD_0"] = file.add([[1.5 * x + 0.5, 1.5 * y + 0.5] for x, y, _ in SQUARE])
    file.texture("a.png", {"wrapS": across, "wrapT": down})
    color = render(scene_of(file.load(), cameras=[pixel_camera(6, 6)], samples=1)).color[0]
    picks = {REPEAT: [0, 1, 0, 1, 0, 1], CLAMP: [0, 0, 0, 1, 1, 1], MIRROR: [1, 0, 0, 1, 1, 0]}
    np.testing.assert_allclose(color, texels[picks[down]][:, picks[across]] / 255, atol=0.01)


@pytest.mark.parametrize("inside", [True, False])
def test_a_texture_names_its_uv_set_and_transform(inside):
    write_png("a.png", (255, 0, 0))
    file = Gltf()
    file.attributes["TEXCOORD_0"] = file.add([[9, 9]] * 4)
    file.attributes["TEXCOORD_1"] = file.add(
        [[0, 0], [255, 0], [255, 255], [0, 255]], "u1", normalized=True
    )
    change = {"offset": [0, 1], "rotation": math.pi / 2, "scale": [0.5, 0.25]}
    change |= {"texCoord": 1} if inside else {}
    file.texture("a.png", texCoord=int(not inside), extensions={"KHR_texture_transform": change})
    expected = [[0, 0], [0, 0.5], [0.25, 0.5], [0.25, 0]]
    np.testing.assert_allclose(file.load().uvs, expected, atol=1e-6)


def test_colours_are_linear_and_multiply():
    file = Gltf()
    file.attributes["COLOR_0"] = file.add([[65535, 13107, 0, 65535]] * 4, "u2", normalized=True)
    file.primitive["material"] = 0
    file["materials"] = [{"pbrMetallicRoughness": {"baseColorFactor": [0.001, 0.5, 1, 1]}}]
    torch.testing.assert_close(file.load().colors[0], torch.tensor([0.001, 0.1, 0]))


def test_external_assets_are_recorded_and_missing_ones_reported():
    file = Gltf()
    file.attributes["TEXCOORD_0"] = file.add([[0, 0]] * 4)
    file.texture("my%20map.png")
    with pytest.raises(InputError, match=r"a\.gltf: buffer 'my%20data\.bin' not found"):
        file.load("my%20data.bin")
    Path("my data.bin").write_bytes(file.data)
    with pytest.warns(RendoptWarning, match="texture 'my%20map.png' not found"):
        assert file.load("my%20data.bin").textures == []
    write_png("my map.png", (255, 0, 0))
    with inputs.recording() as read:
        assert len(file.load("my%20data.bin").textures) == 1
    assert {path.name for path in read} == {"a.gltf", "my data.bin", "my map.png"}


def crowd(file):
    file["accessors"][1] = {"componentType": 5123, "count": 3_000_000, "type": "SCALAR"}
    file.update(nodes=[{"mesh": 0}] * 100, scenes=[{"nodes": list(range(100))}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.update(extensionsRequired=["KHR_draco_mesh_compression"]), "draco.* not sup"),
        (lambda f: f.update(extensionsRequired=["EXT_meshopt_compression"]), "meshopt.* not sup"),
        (lambda f: f.update(asset={"version": "1.0"}), "only glTF 2"),
        (lambda f: f.primitive.update(indices=f.add([0, 1, 4], "u1")), r"\[2\] .* among the 4"),
        (lambda f: f.primitive.update(material=-1), r"materials\[-1\] is named, but"),
        (lambda f: f.primitive.update(mode=1), "only points or lines"),
        (lambda f: f.attributes.update(NORMAL=f.add([[0, 0, 1]])), r"\[2\] must have 4 rows"),
        (lambda f: f["nodes"][0].update(children=[0]), r"nodes\[0\] .* its own ancestor"),
        (lambda f: f["accessors"][0].update(count=5), r"accessors\[0\] does not fit"),
        (lambda f: f["accessors"][0].update(count=4 * 10**9), "more than the limit"),
        (lambda f: f["accessors"][0].pop("type"), "'type' is missing"),
        (lambda f: setattr(f, "data", f.data[:20]), "ends past its buffer's 20 bytes"),
        (crowd, "100,000,000 triangles are more than the limit"),
    ],
)
def test_bad_files_are_refused(change, message):
    change(file := Gltf())
    with pytest.raises(InputError, match=rf"^a\.gltf: .*{message}"):
        file.load()
