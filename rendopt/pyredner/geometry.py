"""redner's helpers for transforms and shapes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..errors import InputError
from ..scene import rotations
from .device import get_device
from .scene import Material, Object


def gen_scale_matrix(scale: Tensor) -> Tensor:
    return rotations.affine(torch.diag(scale), torch.zeros_like(scale))


def gen_translate_matrix(translate: Tensor) -> Tensor:
    return rotations.affine(torch.eye(3).to(translate), translate)


def gen_rotate_matrix(angles: Tensor) -> Tensor:
    """``Rz(c) Ry(-b) Rx(-a)`` for radians (a, b, c)."""
    return rotations.as_matrix(torch.rad2deg(angles) * angles.new_tensor([-1, -1, 1]))


def generate_sphere(
    theta_steps: int, phi_steps: int, device: torch.device | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Vertices, indices, UVs and normals. Each pole is one vertex, and each ring repeats one."""
    v, u = torch.meshgrid(
        torch.linspace(0, 1, theta_steps), torch.linspace(0, 1, phi_steps), indexing="ij"
    )
    rings = torch.stack([u, v], dim=-1)[1:-1].reshape(-1, 2)
    uvs = torch.cat([torch.zeros(1, 2), rings, torch.tensor([[0.0, 1]])])
    around, down = (uvs.double() * torch.tensor([2, 1]) * math.pi).unbind(1)
    vertices = torch.stack(
        [down.sin() * around.cos(), down.cos(), down.sin() * around.sin()], dim=1
    ).float()
    grid = (
        (torch.arange(theta_steps * phi_steps) - phi_steps + 1)
        .clamp(0, len(uvs) - 1)
        .view(theta_steps, -1)
    )
    above, above_next, here, here_next = grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]
    faces = torch.stack([here, above, here_next, here_next, above, above_next], dim=-1).view(-1, 3)
    faces = faces[(faces != faces.roll(1, dims=1)).all(dim=1)].int()
    place = device or get_device()
    return vertices.to(place), faces.to(place), uvs.to(place), vertices.to(place, copy=True)


def compute_vertex_normal(
    vertices: Tensor, indices: Tensor, weighting_scheme: str = "max"
) -> Tensor:
    """Unit normals by Max's weights, or by the cotangent formula where the surface curves."""
    if weighting_scheme not in ("max", "cotangent"):
        raise InputError(f"weighting_scheme must be 'max' or 'cotangent', not '{weighting_scheme}'")
    corner, after, before = (indices.long().roll(-k, dims=1).ravel() for k in range(3))
    u, v = (
        vertices.index_select(0, end) - vertices.index_select(0, corner) for end in (after, before)
    )
    area = torch.linalg.cross(u, v)

    def over(values: Tensor, divisor: Tensor) -> Tensor:
        return torch.where(divisor > 0, values / torch.where(divisor > 0, divisor, 1), 0)

    def squared(vectors: Tensor) -> Tensor:
        return vectors.square().sum(1, keepdim=True)

    weighted = torch.zeros_like(vertices).index_add(
        0, corner, over(over(area, squared(u)), squared(v))
    )
    normals = torch.where(
        squared(weighted) > 0, normalize(weighted, eps=1e-30), vertices.new_tensor([0, 0, 1])
    )
    if weighting_scheme == "max":
        return normals
    pull = (v - u) * over((u * v).sum(1, keepdim=True), area.norm(dim=1, keepdim=True))
    curvature = torch.zeros_like(vertices).index_add(0, after, pull).index_add(0, before, -pull)
    outward = torch.where((curvature * normals).sum(1, keepdim=True) > 0, curvature, -curvature)
    return torch.where(squared(curvature) > 0.05**2, normalize(outward), normals)


def generate_quad_light(
    position: Tensor, look_at: Tensor, size: Tensor, intensity: Tensor
) -> Object:
    """A black rectangle that shines towards `look_at`: the xy plane, turned the shortest way."""
    ahead = normalize(look_at - position, dim=0)
    if ahead[2] < -1 + 1e-6:
        axes = ahead.new_tensor([[0, -1, 0], [-1, 0, 0]])
    else:
        between = ahead + ahead.new_tensor([0, 0, 1])
        axes = torch.eye(3).to(ahead)[:2] - torch.outer(between[:2], between) / between[2]
    corners = ahead.new_tensor([[-1, -1], [1, -1], [-1, 1], [1, 1]]) * size.to(ahead) / 2
    faces = torch.tensor([[0, 1, 2], [1, 3, 2]], dtype=torch.int32, device=ahead.device)
    return Object(position + corners @ axes, faces, Material(), intensity)
