"""COLMAP models, transforms.json and BOP scenes."""

import json
import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from rendopt import InputError, inputs, render
from rendopt.formats.bop import BopResult, read_bop, write_results
from rendopt.formats.colmap import read_colmap
from rendopt.formats.transforms import read_transforms

from ..helpers import quad, scene_of, write

POINTS = np.array([[0, 0, 2], [0.5, -0.3, 1], [-0.9, 0.7, 3], [0.2, 0.6, 1.5]])
IDENTITY = np.eye(4).tolist()
PINHOLE = "1 PINHOLE 8 6 10 10 4 3\n"


@dataclass
class Truth:
    """A camera as OpenCV has it."""

    focal: tuple = (50.0, 56.0)
    centre: tuple = (21.3, 13.1)
    rotvec: tuple = (0.3, -2.0, 0.5)
    t: tuple = (0.1, -0.2, 3.0)
    lens: tuple = ()
    fisheye: bool = False

    @property
    def R(self):
        return Rotation.from_rotvec(self.rotvec).as_matrix()

    def pixels(self):
        x, y = (POINTS[:, :2] / POINTS[:, 2:]).T
        r = np.hypot(x, y)
        k = (*self.lens, *[0] * 8)
        if self.fisheye:
            angle = np.arctan(r)
            gain = angle * np.polyval([*k[3::-1], 1], angle**2) / np.maximum(r, 1e-30)
            return np.stack([x * gain, y * gain], 1) * self.focal + self.centre
        gain = np.polyval([k[4], k[1], k[0], 1], r**2) / np.polyval([k[7], k[6], k[5], 1], r**2)
        u = x * gain + 2 * k[2] * x * y + k[3] * (r**2 + 2 * x**2)
        v = y * gain + 2 * k[3] * x * y + k[2] * (r**2 + 2 * y**2)
        return np.stack([u, v], 1) * self.focal + self.centre

    def error(self, view):
        camera = view.camera
        seen = torch.from_numpy((POINTS - self.t) @ self.R) @ camera.R.T + camera.t
        seen = seen[:, :2] / seen[:, 2:]
        seen = camera.lens.distort(seen) if camera.lens else seen
        return np.abs((seen @ camera.K[:2, :2].T + camera.K[:2, 2]).numpy() - self.pixels()).max()

    def colmap(self, binary, model=None):
        by_length = {0: ("PINHOLE", 1), 4: ("OPENCV", 4), 8: ("FULL_OPENCV", 6)}
        usual = by_length[len(self.lens) // 4 * 4]
        name, number = model or (("OPENCV_FISHEYE", 5) if self.fisheye else usual)
        focal = self.focal[: 1 if name.startswith(("SIMPLE", "RADIAL")) else 2]
        values = [*focal, *(c + 0.5 for c in self.centre), *self.lens]
        pose = [*np.roll(Rotation.from_rotvec(self.rotvec).as_quat(), 1), *self.t]
        (folder := Path(f"colmap{binary}")).mkdir(exist_ok=True)
        if binary:
            camera = struct.pack(f"<QIiQQ{len(values)}d", 1, 7, number, 48, 30, *values)
            image = struct.pack("<QI7dI", 1, 3, *pose, 7) + b"my shot.jpg\0"
            (folder / "cameras.bin").write_bytes(camera)
            (folder / "images.bin").write_bytes(image + struct.pack("<Qddq", 1, 2, 3, -1))
        else:
            write(folder / "cameras.txt", f"# One\n7 {name} 48 30 {' '.join(map(str, values))}\n")
            write(folder / "images.txt", f"3 {' '.join(map(str, pose))} 7 my shot.jpg\n2 3 -1\n")
        return read_colmap(folder)[0]

    def transforms(self):
        pose = np.eye(4)
        pose[:3] = np.column_stack([self.R, self.t])
        entry = {"transform_matrix": (np.linalg.inv(pose) @ np.diag([1, -1, -1, 1])).tolist()}
        entry |= zip(
            ["fl_x", "fl_y", "cx", "cy"],
            [*self.focal, *(c + 0.5 for c in self.centre)],
            strict=True,
        )
        keys = "k1 k2 k3 k4" if self.fisheye else "k1 k2 p1 p2 k3 k4 k5 k6"
        entry |= zip(keys.split(), self.lens, strict=False)
        pinhole = "FULL_OPENCV" if len(self.lens) == 8 else "OPENCV"
        model = "OPENCV_FISHEYE" if self.fisheye else pinhole
        return transforms([entry], w=48, h=30, fl_x=1, camera_model=model)[0]

    def bop(self):
        fx, fy = self.focal
        cx, cy = self.centre
        entry = {"cam_K": [fx, 0, cx, 0, fy, cy, 0, 0, 1], "cam_t_w2c": self.t}
        write(
            "bop/scene_camera.json",
            json.dumps({"0": entry | {"cam_R_w2c": self.R.ravel().tolist()}}),
        )
        write("bop/camera.json", '{"width": 48, "height": 30}')
        return read_bop("bop", {})[0]

    def views(self):
        views = [self.colmap(False), self.colmap(True), self.transforms()]
        return views if self.lens else [*views, self.bop()]


def transforms(frames, **shared):
    frames = [{"transform_matrix": IDENTITY} | frame for frame in frames]
    return read_transforms(write("transforms.json", json.dumps(shared | {"frames": frames})))


def write_image(name, size=(8, 6), mode="RGB", tag=1):
    (path := Path(name).absolute()).parent.mkdir(parents=True, exist_ok=True)
    image = Image.new(mode, size)
    image.getexif()[274] = tag
    image.save(path, exif=image.getexif())
    return path


def tuples(count, low, high):
    return st.tuples(*[st.floats(low, high)] * count)


LENSES = st.one_of(
    st.tuples(st.one_of(*(tuples(n, -0.1, 0.1) for n in (0, 4, 8))), st.just(False)),
    st.tuples(tuples(4, -0.1, 0.1), st.just(True)),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(tuples(2, 10, 5000), tuples(2, -20, 70), tuples(3, -4, 4), tuples(3, -1e3, 1e3), LENSES)
def test_any_camera_projects_alike_in_each_format(focal, centre, rotvec, t, lens):
    truth = Truth(focal, centre, rotvec, t, *lens)
    assert max(map(truth.error, truth.views())) < 1e-5


def test_one_camera_gives_one_image():
    views = Truth().views()
    assert [(v.camera.width, v.camera.height, v.camera.lens) for v in views] == [(48, 30, None)] * 4
    masks = render(scene_of(quad(), cameras=[view.camera for view in views])).mask
    assert 0.1 < masks.mean() < 0.9
    assert (masks == masks[0]).all()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("name", "number", "count"),
    [
        ("SIMPLE_PINHOLE", 0, 0),
        ("SIMPLE_RADIAL", 2, 1),
        ("RADIAL", 3, 2),
        ("SIMPLE_RADIAL_FISHEYE", 8, 1),
        ("RADIAL_FISHEYE", 9, 2),
        ("SIMPLE_FISHEYE", 14, 0),
        ("FISHEYE", 15, 0),
    ],
)
def test_colmaps_shorter_models(binary, name, number, count):
    truth = Truth((50, 50), lens=(0.1, -0.05)[:count], fisheye="FISHEYE" in name)
    view = truth.colmap(binary, (name, number))
    assert truth.error(view) < 1e-9
    assert view.name == "my shot.jpg"
    with pytest.raises(InputError, match="FOV is not supported; run `colmap image_undistorter`"):
        replace(truth, lens=(0.9,)).colmap(binary, ("FOV", 7))


def test_a_centred_principal_point_gives_a_symmetric_image():
    write("cameras.txt", "1 PINHOLE 8 6 10 10 4 3")
    write("images.txt", "1 1 0 0 0 0 0 4.7 1 a.png")
    mask = render(scene_of(quad(), cameras=[read_colmap(".")[0].camera], samples=16)).mask[0]
    assert 0 < mask[3, 1] < 1
    assert torch.equal(mask, mask.flip(0, 1))


@pytest.mark.parametrize("folder", ["p", "p/sparse", "p/sparse/0"])
@pytest.mark.parametrize("points", ["\n", "", "1.5 2e1 -1 3 4 7\n"])
def test_a_colmap_project(folder, points):
    write("p/sparse/0/cameras.txt", PINHOLE)
    entries = f"1 1 0 0 0 0 0 0 1 b.jpg\n{points}2 1 0 0 0 0 0 0 1 a/1.jpg\n{points}"
    write("p/sparse/0/images.txt", "\ufeff" + entries.replace("\n", "\r\n"))
    assert [view.files for view in read_colmap(folder)] == [[], []]
    first = write_image("p/images/a/1.jpg", tag=6)
    with pytest.raises(InputError, match=r"images.b\.jpg: no such file"):
        read_colmap(folder)
    files = [
        [first, write_image("p/masks/a/1.jpg.png")],
        [write_image("p/images/b.jpg"), write_image("p/masks/b.png")],
    ]
    with inputs.recording() as read:
        views = read_colmap(folder)
    assert [(view.files, view.upright) for view in views] == [(pair, False) for pair in files]
    assert {"cameras.txt", "images.txt"} < {path.name for path in read}
    with pytest.raises(InputError, match="nor any other of the model's images"):
        read_colmap(folder, images="elsewhere")
    write_image("p/images/b.jpg", (4, 3))
    with pytest.raises(InputError, match=r"b\.jpg is 4x3, but its camera is 8x6"):
        read_colmap(folder)


@pytest.mark.parametrize(
    ("cameras", "images", "message"),
    [
        (PINHOLE, "1 2 0 0 0 0 0 0 1 a", r"images\.txt:1: the quaternion is not a rotation"),
        (PINHOLE, "\n1 1 0 0 0 0 0 0 2 a", r"images\.txt:2: camera 2 is not in the model"),
        (PINHOLE, "1 1 0 0 0 0 nan 0 1 a", r"images\.txt:1: .* NaN"),
        (PINHOLE, "1 1 0 0 0 0", r"images\.txt:1: expected IMAGE_ID"),
        (PINHOLE, "# none", "no registered images"),
        (PINHOLE[:-3], "", r"cameras\.txt:1: PINHOLE has 4 numbers, not 3"),
        ("<html>", "", r"cameras\.txt:1: expected CAMERA_ID"),
    ],
)
def test_bad_colmap_text(cameras, images, message):
    write("cameras.txt", cameras)
    write("images.txt", images)
    with pytest.raises(InputError, match=message):
        read_colmap(".")


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin"])
def test_colmap_binary_cut_anywhere(name):
    Truth().colmap(True)
    data = (path := Path("colmapTrue", name)).read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=f"{name}: .*cut short"):
            read_colmap(path.parent)


def test_nerfs_angle_is_horizontal_and_its_names_have_no_suffix():
    image = write_image("train/r_0.1.png", mode="RGBA")
    (view,) = transforms([{"file_path": "./train/r_0.1"}], camera_angle_x=math.pi / 2)
    np.testing.assert_allclose(view.camera.K, [[4, 0, 3.5], [0, 4, 2.5], [0, 0, 1]])
    assert view.camera.R.diagonal().tolist() == [1, -1, -1]
    assert view.image.absolute() == image
    assert view.mask is None


def test_nerfstudio_frames_have_their_own_intrinsics_and_files():
    files = [write_image(name, (6, 8)) for name in ("images/b.jpg", "masks/b.png", "depth/b.png")]
    entry = {"file_path": "images\\b.jpg", "mask_path": "masks/b.png", "w": 6, "h": 8, "k1": 0}
    entry |= {"depth_file_path": "D:\\set\\depth\\b.png", "camera_angle_x": math.pi / 2}
    write_image("images/a.jpg")
    a, b = transforms([{"file_path": "images/a.jpg"}, entry], w=8.0, h=6.0, fl_x=9, fl_y=7, k1=0.1)
    assert a.camera.K.diagonal().tolist() == [9, 7, 1]
    assert a.camera.lens.coefficients[0] == 0.1
    assert b.camera.K.diagonal().tolist() == pytest.approx([3, 3, 1])
    assert [path.absolute() for path in b.files] == files
    assert b.depth_scale == 1e-3
    assert b.camera.lens is None


def test_instant_ngps_depth_and_fisheye():
    write_image("d.png")
    (view,) = transforms(
        [{"depth_path": "d.png"}], fl_x=5, integer_depth_scale=0.5, is_fisheye=True
    )
    assert view.depth_scale == 0.5
    assert view.camera.lens.fisheye
    assert view.camera.width == 8


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            {"transform_matrix": np.diag([2, 2, 2, 1]).tolist()},
            "transform_matrix is not a rotation",
        ),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "is not a rotation"),
        ({"transform_matrix": [*IDENTITY[:3], [1, 2, 3, 1]]}, "is it transposed"),
        ({"transform_matrix": [[1, 0], [0]]}, "must be 16 finite numbers"),
        ({"camera_angle_x": 45}, "in radians"),
        ({"fl_x": "long"}, "fl_x must be a finite number, not 'long'"),
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR is not supported"),
        ({"k4": 0.1}, "k4 must be 0"),
        ({"w": 10**9}, "more than the limit"),
    ],
)
def test_bad_frames(entry, message):
    with pytest.raises(InputError, match=rf"^transforms\.json: frames\[1\]: .*{message}"):
        transforms([{}, entry], w=8, h=6, fl_x=5)


def test_missing_frames_and_broken_json():
    frames = [{"file_path": "a"}, {"file_path": "b"}]
    with pytest.raises(InputError, match=r"w and h are not given, and a\.png is not there"):
        transforms(frames, fl_x=5)
    write_image("a.png")
    with pytest.raises(InputError, match=r"b\.png: no such file"):
        transforms(frames, fl_x=5)
    with pytest.raises(InputError, match=r"a\.json:2: not valid JSON"):
        read_transforms(write("a.json", '{"frames":\n['))


@pytest.fixture
def bop_scene():
    camera = {"cam_K": [9, 0, 4, 0, 9, 3, 0, 0, 1], "depth_scale": 0.1}
    truth = {"10": [{"obj_id": k} for k in (5, 2, 5)], "9": [{"obj_id": 5}]}
    write("000048/scene_camera.json", json.dumps({"10": camera, "9": camera}))
    write("000048/scene_gt.json", json.dumps(truth))
    for key, listed in truth.items():
        write_image(f"000048/gray/{key:0>6}.tif")
        write_image(f"000048/depth/{key:0>6}.png")
        for index in range(len(listed)):
            write_image(f"000048/mask_visib/{key:0>6}_{index:06}.png")
    return Path("000048")


def test_a_bop_scene(bop_scene):
    first, second = read_bop(bop_scene, {"can": 5, "box": 2, "tin": 5})
    assert first.frame == 9
    assert first.bop_ids == (48, 9)
    assert first.depth_scale == 0.1
    assert list(first.masks) == ["can"]
    assert {name: path.stem[-1] for name, path in second.masks.items()} == {
        "can": "0",
        "box": "1",
        "tin": "2",
    }
    assert second.image.name == "000010.tif"
    assert second.depth.name == "000010.png"
    assert [view.frame for view in read_bop(bop_scene, {}, [10])] == [10]
    assert Truth().bop().frame is None


def test_bad_bop_scenes(bop_scene):
    with pytest.raises(InputError, match="no image 3; ids go from 9 to 10"):
        read_bop(bop_scene, {}, [3])
    with pytest.raises(InputError, match=r"no obj_id 7 for 'can'; .* \[2, 5\]"):
        read_bop(bop_scene, {"can": 7})
    (bop_scene / "mask_visib/000009_000000.png").unlink()
    with pytest.raises(InputError, match=r"000009_000000\.png: no such file"):
        read_bop(bop_scene, {"can": 5}, [9])
    (bop_scene / "depth/000009.png").unlink()
    with pytest.raises(InputError, match=r"000009\.png: no such file"):
        read_bop(bop_scene, {}, [9])


def test_bop_results_list_the_rotation_by_rows():
    rotvec = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
    write_results("a.csv", [BopResult(48, 9, 5, 0.5, rotvec, torch.tensor([1, 2, 700.25]))])
    assert Path("a.csv").read_text().splitlines() == [
        "scene_id,im_id,obj_id,score,R,t,time",
        "48,9,5,0.5,0 -1 0 1 0 0 0 0 1,1 2 700.25,-1",
    ]
