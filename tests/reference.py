"""A slow, plain ray caster in PyTorch: the oracle for the rasteriser's images and adjoints."""

import math

import torch
from torch.nn.functional import normalize

from rendopt.rendering.viewport import Viewport


def render(scene):
    """Colour, mask, depth and normal, differentiable in everything but where rays hit."""
    grid = math.isqrt(scene.settings.samples)
    y, x = torch.meshgrid(
        (torch.arange(scene.height * grid) + 0.5).double() / grid - 0.5,
        (torch.arange(scene.width * grid) + 0.5).double() / grid - 0.5,
        indexing="ij",
    )
    pixels = torch.stack([x, y, torch.ones_like(x)], -1).reshape(-1, 3)
    samples = torch.stack(
        [_view(scene, p, pixels, 1 / grid) for p in Viewport.of(scene).projections.detach()]
    )
    image = samples.view(-1, scene.height, grid, scene.width, grid, 8).mean((2, 4)).float()
    mask, normal = image[..., 3], image[..., 5:]
    color = image[..., :3] if scene.settings.shading == "albedo" else (normal + mask[..., None]) / 2
    return {
        "color": color,
        "mask": mask,
        "depth": image[..., 4] / mask.clamp_min(1e-6),
        "normal": normal,
    }


def _view(scene, projection, pixels, spacing):
    """(n, 8) colour, coverage, depth and normal, at (n, 3) homogeneous pixels `spacing` apart."""
    nearest = torch.full((len(pixels),), math.inf).double()
    out = torch.zeros(len(pixels), 8).double()
    for name, instance in scene.objects.items():
        mesh = instance.mesh
        points = scene.vertices(name).detach().double() @ projection[:, :3].T + projection[:, 3]
        inverse = torch.linalg.inv(points[mesh.faces].mT)
        raw = torch.einsum("fij,pj->pfi", inverse, pixels)
        depth, face = torch.where((raw >= 0).all(-1), 1 / raw.sum(-1), math.inf).min(dim=1)

        def weights(dx=0.0, dy=0.0, inverse=inverse, face=face):
            raw = torch.einsum("pij,pj->pi", inverse[face], pixels + pixels.new_tensor([dx, dy, 0]))
            return raw / raw.sum(-1, keepdim=True)

        def interpolate(table, faces, w, face=face):
            return (table.double()[faces[face]] * w[..., None]).sum(1)

        materials, colors = scene.appearance(name)
        (material,) = materials
        color = material.color.double().expand(len(pixels), 3)
        if material.texture is not None:
            uv, *moved = (
                interpolate(mesh.uvs, mesh.uv_faces, weights(*d))
                for d in ((0, 0), (1e-5, 0), (0, 1e-5))
            )
            size = uv.new_tensor(material.texture.shape[1::-1])
            footprint = (
                torch.stack([((m - uv) * size).norm(dim=1) for m in moved]).amax(0) * spacing / 1e-5
            )
            color = _trilinear(material, uv, footprint.log2())
        if colors is not None:
            color = interpolate(colors, mesh.faces, weights()) * (
                1 if material.texture is None else color
            )
        normal = normalize(interpolate(scene.normals(name), mesh.shading_normals.faces, weights()))
        normal = -normal * torch.linalg.det(inverse)[face, None].sign()
        values = torch.cat([color, torch.ones_like(depth)[:, None], depth[:, None], normal], 1)
        out = torch.where((depth < nearest)[:, None], values, out)
        nearest = nearest.minimum(depth)
    return out


def _trilinear(material, uv, level):
    """(n, 3) colours at (n, 2) UVs and (n,) fractional mip levels."""
    texels = material.texture.double()
    total = 0
    count = max(texels.shape[:2]).bit_length()
    for index in range(count):
        share = (1 - (level.clamp(0, count - 1) - index).abs()).clamp_min(0)
        total = total + share[:, None] * _bilinear(texels, uv, material.clamp)
        texels = _halved(_halved(texels).transpose(0, 1)).transpose(0, 1)
    return total


def _halved(texels):
    """Box-filter the first axis to half its length, rounded down."""
    half = max(1, len(texels) // 2)
    return texels.repeat_interleave(half, dim=0).unflatten(0, (half, -1)).mean(1)


def _bilinear(texels, uv, clamp):
    height, width = texels.shape[:2]
    x, y = uv[:, 0] * width - 0.5, (1 - uv[:, 1]) * height - 0.5

    def index(position, size):
        return position.long().clamp(0, size - 1) if clamp else position.long() % size

    return sum(
        texels[index(row, height), index(column, width)]
        * ((1 - (x - column).abs()) * (1 - (y - row).abs()))[:, None]
        for row in (y.floor(), y.floor() + 1)
        for column in (x.floor(), x.floor() + 1)
    )
