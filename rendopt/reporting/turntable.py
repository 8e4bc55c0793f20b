"""Shows a fitted shape as a turntable animation and as a wireframe."""

from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from ..rendering.raster.fragments import Fragments
from ..rendering.render import rasterize
from ..scene.camera import Camera, orbit
from ..scene.parameters import CAMERA_SPECS, CAMERAS
from ..scene.scene import Scene
from .encoding import encode_gif
from .pictures import rgba, to_display
from .views import headlight

FRAMES, FRAME_SIDE, FRAME_MS = 18, 288, 180
"""The turntable's frames: their number, their side in pixels, and their time in milliseconds.
They are few and small, because every remeshing fit pays for them."""
WIREFRAME_SIDE = 1024
CLAY_GREY, WIRE_GREY = 0.6, 0.02
"""The linear albedo of the untextured shape, and the linear colour of its edges. Clay takes the
square of the headlight, for contrast, because shading alone must show its relief."""
WIRE_HALF_WIDTH = 0.35
"""Edges are under a pixel wide, so that the faces of a fine mesh still show between them."""


@torch.no_grad()
def write_turntable(folder: Path, scene: Scene) -> None:
    """Write turntable.gif: a clay render and, if there are textures or vertex colours, those."""
    looks = [scene.appearance(name) for name in scene.objects]
    has_vertex_colors = any(colors is not None for _, colors in looks)
    has_textures = any(m.texture is not None for materials, _ in looks for m in materials)
    colored = has_vertex_colors or has_textures
    frames = []
    for camera in _orbit_cameras(scene, FRAMES, FRAME_SIDE):
        fragments = _rasterize_from(scene, camera)
        light = headlight(fragments)
        panels = [fragments.albedo * light] if colored else []
        frames.append(_side_by_side(fragments, *panels, CLAY_GREY * light**2))
    # The octree is faster, but gives greys so few levels that clay alone would show bands.
    palette = frames[0].quantize(255, Image.Quantize.FASTOCTREE if colored else None)
    (folder / "turntable.gif").write_bytes(encode_gif(frames, palette, FRAME_MS))


@torch.no_grad()
def write_wireframe(folder: Path, scene: Scene) -> None:
    """Write wireframe.png: a clay render with the visible edges of its triangles."""
    (camera,) = _orbit_cameras(scene, 1, WIREFRAME_SIDE)
    fragments = _rasterize_from(scene, camera)
    corners = torch.cat([scene.vertices(n)[obj.mesh.faces] for n, obj in scene.objects.items()])
    a, b, c = (corners / scene.size).unbind(1)
    sides = torch.stack([b - c, c - a, a - b], dim=1).norm(dim=2)
    heights = torch.linalg.cross(b - a, c - a).norm(dim=1, keepdim=True) / sides.clamp_min(1e-12)
    # A barycentric weight times its corner's height is the distance to the opposite edge.
    indices = torch.arange(heights.numel()).view(-1, 3)
    distances = fragments.interpolate(heights.diag_embed().view(-1, 3), indices)
    pixels_per_size = scene.size * float(camera.K[0, 0]) / fragments.to_eye.norm(dim=1)
    on_edge = distances.amin(1) * pixels_per_size < WIRE_HALF_WIDTH
    grey = torch.where(on_edge[:, None], WIRE_GREY, CLAY_GREY * headlight(fragments) ** 2)
    _side_by_side(fragments, grey).save(folder / "wireframe.png", compress_level=1)


def _orbit_cameras(scene: Scene, count: int, side: int) -> list[Camera]:
    """Return square cameras that circle the objects from a little above, with a 30° view."""
    axes = _upright_axes(*scene.camera_from_world()[:, :3, :3].cpu().unbind(1))
    points = torch.cat([scene.vertices(name) for name in scene.objects]).cpu().double() @ axes.T
    cameras = orbit(points, count, side, side, 30, [15])
    return [replace(camera, R=camera.R @ axes) for camera in cameras]


def _upright_axes(rights: Tensor, downs: Tensor, forwards: Tensor) -> Tensor:
    """Estimate which way is up from the (views, 3) x, y and z axes of the cameras in the world.

    Returns a (3, 3) rotation whose rows are the first camera's left, up, and their cross product.
    """
    # Level cameras all have their x axis at right angles to up. Where that leaves a choice, a
    # weak term prefers the cameras' own up.
    ups = -downs * (downs @ downs[0]).sign()[:, None]
    up = torch.linalg.eigh(rights.T @ rights - 0.1 * ups.T @ ups).eigenvectors[:, 0]
    up = up * (up @ ups[0]).sign()
    left = -rights[0]
    if len(forwards) > 4:
        # The directions of a ring of cameras lie in a plane, however the cameras are rolled. If
        # its normal is over 60° from the estimate it wins, signed so that they look down.
        variances, directions = torch.linalg.eigh(forwards.T.cov())
        normal = directions[:, 0]
        if variances[0] < 0.02 * variances[1] and abs(normal @ up) < 0.5:
            up = -normal * (normal @ forwards.sum(0) + 1e-9).sign()
            left = torch.linalg.cross(up, forwards[0])
    left = normalize(left - up * (up @ left), dim=0)
    return torch.stack([left, up, torch.linalg.cross(left, up)])


def _rasterize_from(scene: Scene, camera: Camera) -> Fragments:
    scene = scene.with_settings()
    for spec in CAMERA_SPECS:
        scene.unbind(spec.of(CAMERAS))
    return rasterize(scene.with_cameras([camera]))


def _side_by_side(fragments: Fragments, *colors: Tensor) -> Image.Image:
    """Resolve each (fragments, 3) colour or (fragments, 1) grey to a panel of one image."""
    panels = [rgba(*fragments.resolve(color.expand(-1, 3)))[0] for color in colors]
    return Image.fromarray(to_display(torch.cat(panels, dim=1).cpu()))
