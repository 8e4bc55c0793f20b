"""Pictures of a fitted shape from all round, and of its triangles."""

from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from ..names import CAMERA_KINDS, CAMERAS
from ..rendering.lighting import unit
from ..rendering.raster.fragments import Fragments
from ..rendering.render import rasterize
from ..scene.camera import Camera, orbit
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from .pictures import shown

FRAMES, FRAME_SIDE, WIREFRAME_SIDE = 18, 288, 1024
CLAY, WIRE = 0.6, 0.02


@torch.no_grad()
def write_turntable(folder: Path, scene: Scene) -> None:
    """The look beside the bare shape, or the shape alone if it has one colour."""
    looks = [scene.look(name) for name in scene.objects]
    painted = any(own is not None or any(m.texture is not None for m in ms) for ms, own in looks)
    frames = []
    for camera in _ring(scene, FRAMES, FRAME_SIDE):
        fragments = _fragments(scene, camera)
        light = _headlight(fragments)
        panels = [fragments.albedo * (0.5 + 0.5 * light)] if painted else []
        frames.append(_picture(fragments, *panels, CLAY * light.expand(-1, 3)))
    palette = (
        frames[0].quantize(255, Image.Quantize.FASTOCTREE) if painted else frames[0].quantize(64)
    )
    first, *rest = (own.quantize(palette=palette, dither=Image.Dither.NONE) for own in frames)
    first.save(
        folder / "turntable.gif",
        save_all=True,
        append_images=rest,
        duration=180,
        loop=0,
        optimize=False,
    )


@torch.no_grad()
def write_wireframe(folder: Path, scene: Scene) -> None:
    (camera,) = _ring(scene, 1, WIREFRAME_SIDE)
    fragments = _fragments(scene, camera)
    corners = torch.cat([scene.vertices(n)[own.mesh.faces] for n, own in scene.objects.items()])
    a, b, c = (corners / scene.size).unbind(1)
    sides = torch.stack([b - c, c - a, a - b], dim=1).norm(dim=2)
    heights = torch.linalg.cross(b - a, c - a).norm(dim=1, keepdim=True) / sides.clamp_min(1e-12)
    # Each corner holds its height over the opposite edge, so a sample gets its distance from each.
    rows = torch.arange(heights.numel()).view(-1, 3)
    gaps = fragments.interpolate(heights.diag_embed().view(-1, 3), rows).amin(1, keepdim=True)
    pixels = gaps * scene.size * float(camera.K[0, 0]) / fragments.to_eye.norm(dim=1, keepdim=True)
    color = torch.where(pixels < 0.35, WIRE, CLAY * _headlight(fragments)).expand(-1, 3)
    _picture(fragments, color).save(folder / "wireframe.png", compress_level=1)


def _ring(scene: Scene, count: int, side: int) -> list[Camera]:
    """It starts beside the first camera, and goes round the way up that the cameras suggest."""
    rotations = scene["cameras.pose"][:, :3, :3].cpu()
    # Cameras that are held level all have their x axis at right angles to it.
    ups = -rotations[:, 1] * (rotations[:, 1] @ rotations[0, 1]).sign()[:, None]
    up = torch.linalg.eigh(rotations[:, 0].T @ rotations[:, 0] - 0.1 * ups.T @ ups)[1][:, 0]
    up, start = up * (up @ ups[0]).sign(), -rotations[0, 0]
    if len(rotations) > 4:  # A ring of them goes round it however they are held, and looks down.
        spreads, ways = torch.linalg.eigh(rotations[:, 2].T.cov())
        if spreads[0] < 0.02 * spreads[1] and abs(ways[:, 0] @ up) < 0.5:
            up = -ways[:, 0] * (ways[:, 0] @ rotations[:, 2].sum(0) + 1e-9).sign()
            start = torch.linalg.cross(up, rotations[0, 2])
    left = normalize(start - up * (up @ start), dim=0)
    axes = torch.stack([left, up, torch.linalg.cross(left, up)])
    points = torch.cat([scene.vertices(name) for name in scene.objects]).cpu().double() @ axes.T
    return [replace(own, R=own.R @ axes) for own in orbit(points, count, side, side, 30, [15])]


def _fragments(scene: Scene, camera: Camera) -> Fragments:
    own = scene.copy()
    own.settings = RenderSettings()
    for kind in CAMERA_KINDS:
        own.unbind(f"{CAMERAS}.{kind}")
    return rasterize(own.seen_by([camera]))


def _headlight(fragments: Fragments) -> Tensor:
    return 0.08 + 0.92 * (fragments.normal * unit(fragments.to_eye)).sum(1, keepdim=True).square()


def _picture(fragments: Fragments, *colors: Tensor) -> Image.Image:
    panels = [
        torch.cat([image, mask[..., None]], -1)[0] for image, mask in map(fragments.resolve, colors)
    ]
    return Image.fromarray(shown(torch.cat(panels, dim=1).cpu()))
