"""Pixels that say nothing, plain backdrops, occluders in depth, and sets without their photos."""

import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch

from rendopt import InputError, RendoptWarning, load_scene, render, save_image
from rendopt.objectives.objective import SceneLoss
from rendopt.runs.job import prepare

from ..helpers import fit, noise, write, write_png

CAMERA = {"position": [0, 0, 4], "width": 80, "height": 64}
BOX = {"a": {"shape": "box", "scale": 0.5, "rotation": [25, 35, 10], "color": [0.7, 0.3, 0.1]}}
MOVED = {"a.translation": {"init": [0.15, -0.1, 0.2]}}
HIDDEN = slice(None), slice(47, None)
FILES = {"image": "image.npy", "mask": "mask.npy", "depth": "depth.npy", "normal": "normal.npy"}


def shoot(backdrop=0.0, junk=None):
    """Write `FILES`, with random numbers from the seed `junk` in the `HIDDEN` pixels."""
    seen = render(load_scene({"objects": BOX, "views": [{"camera": CAMERA}]}))
    color = seen.color + (1 - seen.mask[..., None]) * torch.tensor(backdrop)
    for name, (image,) in zip(FILES, (color, seen.mask, seen.depth, seen.normal), strict=True):
        if junk is not None:
            image[HIDDEN] = noise(*image[HIDDEN].shape, seed=junk)
        np.save(FILES[name], image)
    ignore = np.zeros((64, 80), np.uint8)
    ignore[HIDDEN] = 255
    iio.imwrite("ignore.png", ignore)
    iio.imwrite("usable.png", ~ignore)


def source(files, **settings):
    return {"objects": BOX, "views": [{"camera": CAMERA} | files], "parameters": MOVED} | settings


def error(config):
    return fit(config).parameters["a.translation"].norm()


def loss_and_gradient(config, shrink=1, fused=True):
    job = prepare(config)
    loss = SceneLoss(job.scene, job.objectives[0], shrink)
    loss.fused = loss.fused if fused else None
    value = sum(loss.of_views(None).values())
    return [
        value.item(),
        *torch.autograd.grad(value, job.scene.leaves["a.translation"])[0].tolist(),
    ]


@pytest.mark.parametrize("shrink", [1, 2])
@pytest.mark.parametrize(
    "name",
    [
        "color",
        "color_l1",
        "color_robust",
        "color_relative",
        "ssim",
        "mask",
        "depth",
        "normal",
        "normal_l1",
    ],
)
def test_each_loss_leaves_ignored_pixels_out(name, shrink):
    config = source(FILES | {"ignore": "ignore.png"}, losses={name: 1})
    shoot(junk=1)
    expected = loss_and_gradient(config, shrink)
    assert expected[0] > 0
    shoot(junk=2)
    assert loss_and_gradient(config, shrink) == pytest.approx(expected, rel=1e-5)
    assert loss_and_gradient(config, shrink, fused=False) == pytest.approx(expected, rel=1e-3)
    at_truth = config | {"parameters": {"a.translation": {}}}
    assert loss_and_gradient(at_truth)[0] < 0.2 * loss_and_gradient(config)[0]


def test_a_fit_is_not_drawn_away_from_what_is_ignored():
    shoot(junk=1)
    files = {"image": "image.npy", "mask": "mask.npy", "ignore": "ignore.png"}
    assert error(source(files, losses={"color": 1, "mask": 1})) < 0.02


def test_ignore_takes_a_pattern_and_is_cropped_with_the_rest():
    shoot()
    for frame, column in enumerate((8, 24)):
        np.save(f"mask_{frame}.npy", np.load("mask.npy"))
        np.save(f"ignore_{frame}.npy", np.tile(np.arange(80) < column, (64, 1)))
    job = prepare(source({"mask": "mask_*.npy", "ignore": "ignore_*.npy"}))
    crops = [frame.crop(0, (0, 0, 32, 32), 16, 16).ignore for frame in job.frames]
    assert [crop.mean().item() for crop in crops] == pytest.approx([0.25, 0.75], abs=0.01)


def test_a_rendered_target_takes_ignore_too():
    shoot()
    picture = prepare(source({"ignore": "ignore.png"})).frames[0].picture(0)
    assert picture.mask.any()
    assert not picture.color[HIDDEN].any()


def test_ignoring_everything_is_refused():
    np.save("all.npy", np.ones((64, 80)))
    with pytest.raises(InputError, match=r"views\.0\.ignore: .* ignores every pixel"):
        prepare(source({"ignore": "all.npy"}))


def test_masks_from_a_background_leave_ignored_pixels_out():
    shoot(backdrop=[0.1, 0.5, 0.9], junk=1)
    config = source({"image": "image.npy", "ignore": "ignore.png"}, background={})
    expected = np.load("mask.npy")
    expected[HIDDEN] = 0
    assert np.abs(prepare(config).frames[0].picture(0).mask.numpy() - expected).sum() < 15


def test_ignored_pixels_carve_no_hull():
    shoot(junk=1)
    views = [{"camera": CAMERA, "mask": "mask.npy", "ignore": "ignore.png"}]
    views += [{"camera": CAMERA | {"position": place}} for place in ([4, 0, 0], [0, 4, 1])]
    config = {"objects": {"a": {"shape": "hull"}}, "target": {"objects": BOX}, "views": views}
    box = load_scene({"objects": BOX}).vertices("a")
    assert load_scene(config).vertices("a")[:, 0].max() > box[:, 0].max() - 0.1


def test_scores_leave_ignored_pixels_out():
    shoot(junk=1)
    view = {"camera": CAMERA, "ignore": "ignore.png"} | FILES
    config = source({}, views=[view, view], held_out=[1], losses={"mask": 1}, steps=0)
    record = fit(config | {"parameters": {"a.translation": {}}}).record
    assert record["objects"]["a"]["iou"] > 0.97
    assert record["held_out"] == [{"view": 1, "iou": 1, "psnr": 100, "depth": 0}]


def test_one_transparent_pixel_is_ignored():
    shoot()
    alpha = torch.ones(64, 80)
    alpha[0, 0] = 0
    save_image("a.png", torch.tensor(np.load("image.npy")), alpha)
    picture = prepare(source({"image": "a.png"})).frames[0].picture(0)
    assert picture.mask is None
    assert torch.equal(picture.ignore, 1 - alpha)


@pytest.mark.parametrize("backdrop", [1.0, [0.1, 0.5, 0.9]])
def test_a_render_is_put_over_a_plain_backdrop(backdrop):
    shoot(backdrop)
    assert error(source({"image": "image.npy"}, losses={"color": 1})) < 0.02


def test_views_of_two_sizes_keep_their_own_backdrops():
    shoot(1.0)
    views = [{"camera": CAMERA, "image": "image.npy"}, {"camera": CAMERA | {"width": 96}}]
    config = source({}, views=views, parameters={"a.translation": {}}, losses={"color": 1})
    assert loss_and_gradient(config)[0] < 1e-10


def test_a_black_backdrop_stays_fused():
    shoot(0.001)
    job = prepare(source({"image": "image.npy"}, losses={"color": 1}))
    assert SceneLoss(job.scene, job.objectives[0]).fused is not None


@pytest.mark.parametrize("wall", [0, 6])
def test_the_depth_loss_sees_past_an_occluder_and_never_pays_for_leaving(wall):
    shoot()
    depth = np.load("depth.npy")
    depth[depth == 0] = wall
    depth[HIDDEN] = 2.5
    np.save("depth.npy", depth)
    config = source({"depth": "depth.npy"}, losses={"depth": 1})
    assert error(config) < 0.02
    start, hidden, gone = (
        loss_and_gradient(config | {"parameters": {"a.translation": {"init": place}}})[0]
        for place in ([0.4, 0.3, -0.4], [1.2, 0, 0], [9, 0, 0])
    )
    assert start < hidden <= gone


def nerfstudio(frame, **keys):
    frames = [frame | {"transform_matrix": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 4]]}]
    shared = {"camera_angle_x": np.pi / 4, "w": 80, "h": 64}
    write("t.json", json.dumps(shared | {"frames": frames}))
    return source({}, views={"transforms": "t.json"} | keys)


def test_a_sets_masks_are_outlines_or_mark_pixels_to_ignore():
    def picture(mask, **keys):
        config = nerfstudio({"file_path": "image.npy", "mask_path": mask}, **keys)
        return prepare(config).frames[0].picture(0)

    shoot()
    assert picture("mask.npy").ignore is None
    assert picture("mask.npy", mask_kind="ignore").mask is None
    assert picture("usable.png").mask is None
    assert picture("usable.png").ignore[HIDDEN].all()
    assert picture("usable.png", mask_kind="outline").ignore is None
    with pytest.raises(InputError, match=r"ignore\.png mean: add `mask_kind: outline`"):
        picture("ignore.png")
    with pytest.warns(RendoptWarning, match=r"gone\.png: no such file"):
        picture("gone.png")


def test_a_set_without_its_photos_is_refused_unless_it_has_a_target():
    shoot()
    write("p/sparse/0/cameras.txt", "1 PINHOLE 4 4 5 5 2 2")
    write("p/sparse/0/images.txt", "1 1 0 0 0 0 0 4 1 a.png")
    for config in (nerfstudio({"file_path": "far/a.png"}), source({}, views={"colmap": "p"})):
        with pytest.raises(InputError, match=r"a\.png: no such file.*give a `target`"):
            prepare(config)
        assert load_scene(config).cameras
        assert prepare(config | {"target": {"objects": {}}}).frames[0].picture(0).mask.any()
    with pytest.raises(InputError, match=r"a\.png: no such file"):
        prepare(nerfstudio({"file_path": "far/a.png", "mask_path": "mask.npy"}))
    write_png("p/masks/a.png", 255)
    silhouettes = source({}, views={"colmap": "p", "mask_kind": "outline"})
    assert prepare(silhouettes).frames[0].picture(0).mask.all()
    Path("p/images").mkdir()
    with pytest.raises(InputError, match=r"images.a\.png: no such file"):
        prepare(silhouettes)
