"""Views from data sets, held-out views, and fits through lenses and to views of several sizes."""

import json

import imageio.v3 as iio
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rendopt import load_scene, render

from ..camera_case import (
    CAMERA,
    DISTORTION,
    TALL,
    WIDE,
    K,
    R,
    T,
    centroid,
    marker_scene,
    opencv_projection,
)
from ..helpers import fit, write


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
    forms.append({"transforms": "t.json"})
    if not any(distortion):  # BOP has no lens model.
        forms.append({"bop": "bop"})
    for views in forms:
        assert centroid(render(marker_scene(views)).mask[0]) == pytest.approx(
            opencv_projection(distortion), abs=0.1
        )


def test_a_data_set_replaces_an_inherited_orbit():
    write("base.yaml", "objects: {a: {shape: box}}\nviews: {orbit: 3, width: 20}")
    frames = [{"file_path": "a", "transform_matrix": np.eye(4).tolist()}]
    write("data/t.json", json.dumps({"camera_angle_x": 1, "w": 9, "h": 7, "frames": frames}))
    scene = load_scene(write("data/a.yaml", "extends: ../base.yaml\nviews: {transforms: t.json}"))
    assert len(scene.cameras) == 1
    assert scene.width == 9


@pytest.mark.parametrize("batch", [1, pytest.param(None, marks=pytest.mark.slow)])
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
