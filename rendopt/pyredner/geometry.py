"""redner's helpers for transforms and shapes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..errors import InputError
from ..scene import rotations
from .device import get_device
from .scene import Material, Object

MIN_CURVATURE = 0.05
"""redner's threshold on the length of a cotangent normal, below which it takes Max's instead."""


def gen_scale_matrix(scale: Tensor) -> Tensor:
    """Build the (4, 4) matrix that scales by the (3,) factors."""
    return rotations.affine(torch.diag(scale), torch.zeros_like(scale))


def gen_translate_matrix(translate: Tensor) -> Tensor:
    """Build the (4, 4) matrix that translates by the (3,) vector."""
    return rotations.affine(torch.eye(3).to(translate), translate)


def gen_rotate_matrix(angles: Tensor) -> Tensor:
    """Build the (3, 3) rotation ``Rz(c) Ry(-b) Rx(-a)`` from the angles (a, b, c), in radians."""
    return rotations.as_matrix(torch.rad2deg(angles) * angles.new_tensor([-1, -1, 1]))


def generate_sphere(
    theta_steps: int, phi_steps: int, device: torch.device | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Build a unit UV sphere round the y axis. Each pole is one vertex, and each ring repeats one.

    Returns:
        The (V, 3) vertices, int32 (F, 3) indices, (V, 2) UVs and (V, 3) normals.
    """
    latitudes = torch.linspace(0, 1, theta_steps)[1:-1]
    rings = torch.cartesian_prod(latitudes, torch.linspace(0, 1, phi_steps)).flip(1)
    uvs = torch.cat([torch.zeros(1, 2), rings, torch.tensor([[0.0, 1]])])
    phi, theta = (uvs.double() * torch.tensor([2, 1]) * math.pi).unbind(1)
    points = torch.stack([theta.sin() * phi.cos(), theta.cos(), theta.sin() * phi.sin()], dim=1)
    # Clamping collapses the grid's first and last row to the poles.
    grid = torch.arange(theta_steps * phi_steps).view(theta_steps, -1) - phi_steps + 1
    grid = grid.clamp(0, len(uvs) - 1)
    above, above_next, here, here_next = grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]
    faces = torch.stack([here, above, here_next, here_next, above, above_next], dim=-1).view(-1, 3)
    faces = faces[(faces != faces.roll(1, dims=1)).all(dim=1)].int()
    vertices = points.float().to(device or get_device())
    return vertices, faces.to(vertices.device), uvs.to(vertices.device), vertices.clone()


def compute_vertex_normal(
    vertices: Tensor, indices: Tensor, weighting_scheme: str = "max"
) -> Tensor:
    """Compute (V, 3) unit vertex normals from (V, 3) vertices and (F, 3) indices, with gradients.

    "max" weights each face by Nelson Max's formula: its area over the squared lengths of the two
    edges at the vertex. "cotangent" takes the mean curvature normal where the surface is curved
    enough to have one, and Max's elsewhere. A vertex without a normal gets +z.
    """
    if weighting_scheme not in ("max", "cotangent"):
        raise InputError(f"weighting_scheme must be 'max' or 'cotangent', not '{weighting_scheme}'")
    corner, after, before = (indices.long().roll(-k, dims=1).ravel() for k in range(3))
    u = vertices.index_select(0, after) - vertices.index_select(0, corner)
    v = vertices.index_select(0, before) - vertices.index_select(0, corner)
    area = torch.linalg.cross(u, v)

    def divide(values: Tensor, divisor: Tensor) -> Tensor:
        return torch.where(divisor > 0, values / torch.where(divisor > 0, divisor, 1), 0)

    def squared(vectors: Tensor) -> Tensor:
        return vectors.square().sum(1, keepdim=True)

    zeros = torch.zeros_like(vertices)
    sums = zeros.index_add(0, corner, divide(divide(area, squared(u)), squared(v)))
    normals = torch.where(squared(sums) > 0, normalize(sums, eps=1e-30), sums.new_tensor([0, 0, 1]))
    if weighting_scheme == "max":
        return normals
    # Each corner adds its opposite edge, times the cotangent of its angle, to that edge's ends.
    edges = (v - u) * divide((u * v).sum(1, keepdim=True), area.norm(dim=1, keepdim=True))
    curvature = zeros.index_add(0, after, edges).index_add(0, before, -edges)
    outward = torch.where((curvature * normals).sum(1, keepdim=True) > 0, curvature, -curvature)
    return torch.where(squared(curvature) > MIN_CURVATURE**2, normalize(outward), normals)


def generate_quad_light(
    position: Tensor, look_at: Tensor, size: Tensor, intensity: Tensor
) -> Object:
    """Build a black rectangle of (2,) `size` that emits the (3,) `intensity` towards `look_at`.

    It is the xy plane, turned by the shortest rotation that takes +z to that direction.
    """
    normal = normalize(look_at - position, dim=0)
    if normal[2] < -1 + 1e-6:
        axes = normal.new_tensor([[0, -1, 0], [-1, 0, 0]])
    else:
        halfway = normal + normal.new_tensor([0, 0, 1])
        axes = torch.eye(3).to(normal)[:2] - torch.outer(halfway[:2], halfway) / halfway[2]
    corners = normal.new_tensor([[-1, -1], [1, -1], [-1, 1], [1, 1]]) * size.to(normal) / 2
    faces = torch.tensor([[0, 1, 2], [1, 3, 2]], dtype=torch.int32, device=normal.device)
    return Object(position + corners @ axes, faces, Material(), intensity)
