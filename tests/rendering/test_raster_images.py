"""What the rasteriser draws."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import Delaunay

from rendopt import Camera, InputError, Material, render

from .. import reference
from ..helpers import (
    SQUARE,
    camera,
    floats,
    icosphere,
    mesh,
    mixed_scene,
    noise,
    pixel_camera,
    quad,
    scene_of,
)


@pytest.mark.parametrize("samples", [1, 4, 16])
@pytest.mark.parametrize("shading", ["albedo", "normals"])
def test_every_output_matches_the_reference(samples, shading):
    scene = mixed_scene(samples=samples, shading=shading)
    ours, expected = render(scene), reference.render(scene)
    assert 0.3 < expected["mask"].mean() < 0.9
    for name, image in expected.items():
        # The mip level comes from a logarithm that is good to 0.004.
        tolerance = 2e-3 if (name, shading) == ("color", "albedo") else 1e-4
        torch.testing.assert_close(getattr(ours, name), image, atol=tolerance, rtol=0)


@pytest.mark.parametrize("clamp", [False, True])
def test_texture_edges_repeat_or_clamp(clamp):
    card = quad(texture=noise(4, 6, 3), clamp=clamp)
    scene = scene_of(replace(card, uvs=card.uvs * 3 - 1.2), cameras=[camera((0.2, 0.1, 3))])
    torch.testing.assert_close(
        render(scene).color, reference.render(scene)["color"], atol=1e-4, rtol=0
    )


def test_texture_is_upright():
    texture = floats([[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [1, 1, 0]]])
    color = render(scene_of(quad(texture=texture, clamp=True))).color[0]
    torch.testing.assert_close(color[5::21, 5::21], texture)


def test_a_fine_checker_far_away_is_grey():
    index = torch.arange(512)
    checker = ((index[:, None] + index) % 2).float()[..., None].expand(-1, -1, 3)
    rendering = render(scene_of(quad(texture=checker), samples=1))
    assert (rendering.color[rendering.mask == 1] - 0.5).abs().max() < 1e-3


@pytest.mark.parametrize(("width", "height"), [(96, 64), (64, 96)])
def test_a_marker_lands_where_opencv_projects_it(width, height):
    K = floats([[110, 0, 40.3], [0, 90, 35.7], [0, 0, 1]])
    R = floats(trimesh.transformations.euler_matrix(0.1, -0.2, 0.3)[:3, :3])
    t = floats([0.1, -0.2, 4])
    centre = floats([0.3, 0.5, -0.2])
    ball = icosphere(3)
    ball = replace(ball, vertices=ball.vertices * 0.15 + centre)
    scene = scene_of(ball, cameras=[Camera(K, R, t, width, height)], samples=16)
    x, y, z = K @ (R @ centre + t)
    for shrink in (1, 2):
        mask = render(scene, width=width // shrink).mask[0]
        rows, columns = (torch.arange(n) for n in mask.shape)
        found = (
            torch.stack([mask.sum(0) @ columns.float(), mask.sum(1) @ rows.float()]) / mask.sum()
        )
        assert (found - ((torch.stack([x, y]) / z + 0.5) / shrink - 0.5)).abs().max() < 0.1


@pytest.mark.parametrize("samples", [1, 4, 16])
def test_a_centred_square_is_symmetric(samples):
    mask = render(scene_of(quad(), samples=samples)).mask[0]
    assert 0.5 < mask.mean() < 0.8
    assert torch.equal(mask, mask.flip(0))
    assert torch.equal(mask, mask.flip(1))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 5))]
)
@pytest.mark.parametrize("snap", [0.25, 0.5, 1, None])
def test_each_sample_falls_in_exactly_one_triangle(seed, snap):
    """Snapping puts vertices and edges exactly on sample centres."""
    points = np.random.default_rng(seed).uniform(-1, 16, (40, 2))
    points = points if snap is None else np.round(points / snap) * snap
    points = np.unique(np.vstack([points, [[-2, -2], [17, -2], [17, 17], [-2, 17]]]), axis=0)
    depths = 2.0 ** np.random.default_rng(seed).integers(0, 3, (len(points), 1))
    vertices = np.column_stack([points, np.ones(len(points))]) * depths
    for samples in (1, 4):
        total = sum(
            render(
                scene_of(mesh(vertices, [face]), cameras=[pixel_camera(16, 16)], samples=samples)
            ).mask
            for face in Delaunay(points).simplices
        )
        assert torch.equal(total, torch.ones(1, 16, 16))


def test_a_floor_under_the_camera_matches_its_subdivided_copy():
    corners = [[-5, -1, 20], [5, -1, 20], [5, -1, -10], [-5, -1, -10]]
    fine = trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]]).subdivide().subdivide().subdivide()
    coarse = render(scene_of(quad(corners)))
    fine = render(scene_of(mesh(fine.vertices, fine.faces)))
    assert coarse.mask[0, -1].all()
    assert not coarse.mask[0, :16].any()
    assert torch.equal(coarse.mask, fine.mask)
    torch.testing.assert_close(coarse.depth, fine.depth, atol=0, rtol=1e-4)


def test_a_camera_inside_a_cube_sees_walls_everywhere():
    box = trimesh.creation.box()
    cameras = [
        camera((0.1, 0.2, -0.3), way, fov=150) for way in ((1, 1, 1), (0.1, 0.2, 1), (-1, 0, 0))
    ]
    rendering = render(scene_of(mesh(box.vertices, box.faces), cameras=cameras))
    assert (rendering.mask == 1).all()
    assert (rendering.depth > 0).all()


def test_nothing_in_view_gives_empty_images():
    for position, way in (((0, 0, 3), (0, 0, 9)), ((9, 0, 3), (9, 0, 0))):
        rendering = render(scene_of(icosphere(), cameras=[camera(position, way)]))
        for image in (rendering.color, rendering.mask, rendering.depth, rendering.normal):
            assert not image.any()


def test_a_dense_sphere_loses_no_faces():
    def mask_and_gradient(subdivisions):
        scene = scene_of(icosphere(subdivisions), cameras=[camera((0, 0, 4), width=64, height=64)])
        shift = scene.leaf("a.translation")
        mask = render(scene).mask
        (mask * (torch.arange(64) + 2 * torch.arange(64)[:, None])).sum().backward()
        return mask.detach(), shift.grad

    (coarse, coarse_gradient), (dense, dense_gradient) = mask_and_gradient(2), mask_and_gradient(6)
    assert (dense >= coarse).all()
    assert coarse.sum() / dense.sum() > 0.97
    assert (dense_gradient - coarse_gradient).norm() < 0.1 * coarse_gradient.norm()


def test_triangles_of_every_size_are_drawn_together():
    """The backdrop is shared between threads, and the sphere's faces are not."""
    backdrop = quad((floats(SQUARE) * 9 - floats([0, 0, 2])).tolist(), (0, 0, 1))
    cameras = [camera(width=300, height=200)]
    both = render(scene_of(icosphere(color=(1, 0, 0)), backdrop, cameras=cameras))
    ball = render(scene_of(icosphere(), cameras=cameras)).mask
    assert torch.equal(both.color, torch.stack([ball, ball * 0, 1 - ball], dim=-1))


TILTED = [[-1, -1, 0.3], [1, -1, -0.4], [1, 1, -0.1], [-1, 1, 0.6]]


@pytest.mark.parametrize("position", [(0.4, 0.3, 3), (0.4, 0.3, -3)])
def test_a_doubled_quad_is_uniform_and_shows_the_side_that_fronts_the_camera(position):
    red_and_blue = (Material(floats([1, 0, 0])), Material(floats([0, 0, 1])))
    faces = [[0, 1, 2], [0, 2, 3], [3, 2, 1], [3, 1, 0]]
    doubled = mesh(TILTED, faces, materials=red_and_blue, face_materials=torch.tensor([0, 0, 1, 1]))
    rendering = render(
        scene_of(doubled, cameras=[camera(position, width=128, height=128)], samples=1)
    )
    inside = rendering.mask == 1
    assert (rendering.color[inside] == red_and_blue[position[2] < 0].color).all()
    normals = rendering.normal[inside]
    assert (normals - normals[0]).abs().max() < 1e-5
    assert normals[0] @ floats(position) > 2


def test_the_first_of_two_coplanar_objects_wins_everywhere():
    turned = TILTED[1:] + TILTED[:1]
    cameras = [camera((0.4, 0.3, 3), width=128, height=128)]
    rendering = render(scene_of(quad(TILTED, (1, 0, 0)), quad(turned, (0, 0, 1)), cameras=cameras))
    assert rendering.mask.sum() > 5000
    assert not rendering.color[..., 2].any()


@pytest.mark.parametrize("shading", ["albedo", "normals"])
def test_degenerate_faces_change_nothing_and_keep_gradients_finite(shading):
    extra = [[0, 0, 1], [0.2, 0.1, 1], [0.4, 0.2, 1], [0, 0.5, 2], [0, -0.5, 1.5], [0, 0, 3]]
    collinear = [4, 5, 6]
    repeated = [0, 0, 2]
    point = [1, 1, 1]
    edge_on = [4, 7, 8]
    through_camera = [9, 7, 8]
    faces = [[0, 1, 2], [0, 2, 3]]
    clean = render(scene_of(mesh(SQUARE, faces), shading=shading))
    dirty = mesh(SQUARE + extra, [*faces, collinear, repeated, point, edge_on, through_camera])
    scene = scene_of(dirty, shading=shading)
    shift = scene.leaf("a.vertex_translation")
    rendering = render(scene)
    torch.testing.assert_close(rendering.color, clean.color)
    (rendering.color * noise(32, 32, 3)).sum().add(rendering.depth.sum()).backward()
    assert shift.grad.isfinite().all()
    assert shift.grad.any()


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1e3, 1e6])
def test_units_do_not_change_the_picture(scale):
    def picture(k):
        ball = icosphere(colors=noise(162, 3))
        scene = scene_of(
            replace(ball, vertices=ball.vertices * k), cameras=[camera((k, 0.3 * k, 3 * k))]
        )
        rendering = render(scene)
        return torch.cat([rendering.color, rendering.normal, rendering.depth[..., None] / k], -1)

    torch.testing.assert_close(picture(scale), picture(1), atol=1e-4, rtol=0)


def test_hard_edges_stay_hard_without_normals_in_the_file():
    box = trimesh.creation.box()
    rendering = render(
        scene_of(mesh(box.vertices, box.faces), cameras=[camera((1, 1.2, 1.5))], samples=1)
    )
    seen = rendering.normal[rendering.mask == 1]
    torch.testing.assert_close(seen.round(decimals=4).unique(dim=0), torch.eye(3).flip(0))


def test_depth_and_normals_show_the_scene_as_it_was_when_rendered():
    scene = scene_of(icosphere())
    shift, turn = scene.leaf("a.vertex_translation"), scene.leaf("a.rotation")
    expected, late = render(scene), render(scene)
    expected = expected.depth, expected.normal
    with torch.no_grad():
        shift += noise(162, 3)
        turn += 1
        assert late.normal.requires_grad
    assert torch.equal(late.depth, expected[0])
    assert torch.equal(late.normal, expected[1])


def test_a_texture_changed_in_place_is_drawn_anew():
    scene = scene_of(quad(texture=torch.ones(8, 8, 3)))
    before = render(scene).color
    scene["a.texture"].mul_(0.25)
    torch.testing.assert_close(render(scene).color, before / 4)


def test_views_can_be_chosen():
    scene = mixed_scene()
    assert torch.equal(render(scene, views=[1]).color, render(scene).color[1:])
    with pytest.raises(InputError, match="below 2"):
        render(scene, views=[2])
