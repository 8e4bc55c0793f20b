"""Lenses, views of several sizes, and cameras from data sets, through the renderer."""

import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rendopt
from rendopt import InputError, Lens, load_scene, rasterize, render

from ..helpers import fit, write

K = [[150, 0, 70.3], [0, 144, 47.8], [0, 0, 1]]
R, T = Rotation.from_euler("xyz", [10, -15, 25], degrees=True).as_matrix(), np.array([0.1, 0, 3])
CAMERA = {"K": K, "R": R, "t": T, "width": 128, "height": 96}
DISTORTION = [-0.25, 0.08, 0.004, -0.006]
SPOT = np.array([1.0, 0.05, 0.1])
MARKER = {"dot": {"shape": "sphere", "scale": 0.06, "translation": SPOT}}


def centroid(mask):
    rows, columns = np.indices(mask.shape)
    return [float((mask.numpy() * axis).sum() / mask.sum()) for axis in (columns, rows)]


def by_hand(distortion, fisheye=False):
    x, y, z = R @ SPOT + T
    x, y = x / z, y / z
    r2 = x * x + y * y
    if fisheye:
        angle = np.arctan(np.sqrt(r2))
        gain = angle * np.polyval([*distortion[::-1], 1], angle**2) / np.sqrt(r2)
        return (K @ np.array([gain * x, gain * y, 1]))[:2]
    k1, k2, p1, p2 = distortion
    gain = 1 + k1 * r2 + k2 * r2**2
    u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    v = y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    return (K @ np.array([u, v, 1]))[:2]


def marker(views):
    return load_scene({"objects": MARKER, "views": views}, "render.samples=16")


@pytest.mark.parametrize("fisheye", [False, True])
def test_a_lens_moves_a_marker_as_opencv_says(fisheye):
    scene = marker([{"camera": CAMERA | {"distortion": DISTORTION, "fisheye": fisheye}}])
    expected = by_hand(DISTORTION, fisheye)
    assert np.abs(expected - by_hand([0] * 4)).max() > 0.4
    assert centroid(render(scene).mask[0]) == pytest.approx(expected, abs=0.1)
    assert centroid(render(scene, width=64).mask[0]) == pytest.approx(expected / 2 - 0.25, abs=0.1)
    fragments = rasterize(scene)
    assert torch.allclose(fragments.resolve(fragments.albedo)[0], render(scene).color, atol=1e-5)


def test_a_barrel_lens_is_filled_to_its_corners():
    wall = {"wall": {"shape": "box", "scale": 9}}
    scene = load_scene(
        {"objects": wall, "views": [{"camera": CAMERA | {"distortion": DISTORTION}}]}
    )
    assert render(scene).mask.min() > 0.999


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(-0.15, 0.15), min_size=4, max_size=4), st.booleans())
def test_undistorting_inverts_distorting(numbers, fisheye):
    lens, points = Lens(tuple(numbers), fisheye), torch.linspace(-0.4, 0.45, 12).view(6, 2).double()
    assert torch.allclose(lens.undistort(lens.distort(points)), points, atol=1e-7)


@pytest.mark.parametrize("distortion", [[0] * 4, DISTORTION])
def test_one_camera_in_each_format_gives_one_image(distortion):
    (fx, _, cx), (_, fy, cy), _ = K
    x, y, z, w = Rotation.from_matrix(R).as_quat()
    numbers = " ".join(map(str, [fx, fy, cx + 0.5, cy + 0.5, *distortion]))
    write("colmap/cameras.txt", f"1 OPENCV 128 96 {numbers}\n")
    write("colmap/images.txt", f"1 {w} {x} {y} {z} {' '.join(map(str, T))} 1 a.png\n\n")
    matrix = np.block([[R.T * [1, -1, -1], (-R.T @ T)[:, None]], [np.eye(4)[3]]]).tolist()
    nerf = {"fl_x": fx, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5, "w": 128, "h": 96}
    nerf |= dict(zip(("k1", "k2", "p1", "p2"), distortion, strict=True))
    write("t.json", json.dumps(nerf | {"frames": [{"file_path": "a", "transform_matrix": matrix}]}))
    bop = {"cam_K": np.ravel(K).tolist(), "cam_R_w2c": R.ravel().tolist(), "cam_t_w2c": T.tolist()}
    write("bop/scene_camera.json", json.dumps({"0": bop}))
    write("bop/camera.json", json.dumps({"width": 128, "height": 96}))
    forms = [[{"camera": CAMERA | {"distortion": distortion}}], {"colmap": "colmap"}]
    forms += [{"transforms": "t.json"}, *[{"bop": "bop"}] * (not any(distortion))]
    for views in forms:
        assert centroid(render(marker(views)).mask[0]) == pytest.approx(
            by_hand(distortion), abs=0.1
        )


def test_a_data_set_replaces_an_inherited_orbit():
    write("base.yaml", "objects: {a: {shape: box}}\nviews: {orbit: 3, width: 20}")
    frames = [{"file_path": "a", "transform_matrix": np.eye(4).tolist()}]
    write("data/t.json", json.dumps({"camera_angle_x": 1, "w": 9, "h": 7, "frames": frames}))
    scene = load_scene(write("data/a.yaml", "extends: ../base.yaml\nviews: {transforms: t.json}"))
    assert (len(scene.cameras), scene.width) == (1, 9)


WIDE = {"position": [0, 0, 2.5], "width": 48, "height": 24}
TALL = {"position": [2.5, 0.5, 0], "width": 20, "height": 40}


def test_smaller_views_are_padded_with_zeros():
    scene = load_scene(
        {"objects": {"a": {"shape": "sphere"}}, "views": [{"camera": WIDE}, {"camera": TALL}]}
    )
    both, wide, tall = (render(scene, views=views) for views in (None, [0], [1]))
    assert [r.mask.shape for r in (both, wide, tall)] == [(2, 40, 48), (1, 24, 48), (1, 40, 20)]
    assert torch.equal(both.depth[0, :24], wide.depth[0])
    assert torch.equal(both.color[1, :, :20], tall.color[0])
    assert both.mask.sum() == wide.mask.sum() + tall.mask.sum()


@pytest.mark.parametrize("batch", [None, 1])
def test_views_of_two_sizes_and_a_lens_are_fitted_together(batch):
    cameras = [CAMERA | {"distortion": DISTORTION}, TALL | {"position": [5, 1, 0]}]
    truth = {"a": {"shape": "box", "scale": 0.5, "translation": [0.2, -0.1, 0.15]}}
    scene = load_scene({"objects": truth, "views": [{"camera": camera} for camera in cameras]})
    np.save("0.npy", render(scene, views=[0]).mask[0])
    np.save("1.npy", render(scene, views=[1]).depth[0])
    views = [{"camera": cameras[0], "mask": "0.npy"}, {"camera": cameras[1], "depth": "1.npy"}]
    result = fit(
        {"objects": truth, "views": views, "parameters": {"a.translation": {"init": 0}}},
        batch=batch,
    )
    assert result.parameters["a.translation"].tolist() == pytest.approx([0.2, -0.1, 0.15], abs=0.01)


def test_a_focal_length_is_fitted_through_a_lens():
    box = {"a": {"shape": "box", "scale": 0.6}}
    views = [{"camera": CAMERA | {"distortion": DISTORTION}}]
    result = fit({"objects": box, "views": views, "parameters": {"cameras.focal": {"init": 135}}})
    assert result.parameters["cameras.focal"].item() == pytest.approx(150, abs=0.2)


def test_held_out_views_are_scored_and_not_fitted():
    for name, color in (("fitted", 128), ("held", 255)):
        iio.imwrite(f"{name}.png", np.full((24, 48, 3), color, np.uint8))
    views = [{"camera": WIDE, "image": f"{name}.png"} for name in ("held", "fitted")]
    source = {"objects": {"a": {"shape": "box", "scale": 9}}, "views": views, "held_out": [0]}
    result = fit(source, parameters={"a.color": {}})
    assert result.parameters["a.color"].tolist() == pytest.approx([0.2159] * 3, abs=1e-3)
    assert result.record["held_out"] == [{"view": 0, "psnr": pytest.approx(6.05, abs=0.05)}]


def test_a_plain_background_gives_masks():
    picture = np.full((40, 60, 3), [20, 160, 40], np.uint8)
    picture[10:30, 15:45] = 200
    picture[15:25, 20:25] = picture[10:20, 35] = picture[0, 0]  # A hole, and a crease.
    picture[3, 3] = 255
    iio.imwrite("a.png", picture)
    source = {"objects": MARKER, "views": [{"camera": {"position": [0, 0, 3]}, "image": "a.png"}]}
    job = rendopt.runs.job.prepare(source | {"background": {"closing": 1}})
    assert job.frames[0].picture(0).mask.sum() == pytest.approx(600 - 50, abs=5)


def test_a_render_past_the_limit_is_refused_before_it_allocates():
    views = {"orbit": 300, "width": 4096, "height": 4096}
    with pytest.raises(InputError, match="samples in one render"):
        render(load_scene({"objects": MARKER, "views": views}))
    with Path("big.yaml").open("wb") as file:
        file.truncate(17_000_000)
    with pytest.raises(InputError, match="more than the limit"):
        load_scene("big.yaml")
