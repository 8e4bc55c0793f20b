"""Renders an object at many poses in one batch, each in a small frame that just holds it."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ...geometry.clustering import clusters, means
from ...geometry.normals import face_normals
from ...rendering.render import rasterize_through
from ...rendering.viewport import Viewport
from ...scene.instance import SceneObject
from ...scene.mesh import Mesh
from ...scene.scene import Scene
from ...scene.settings import RenderSettings
from .photo import spread

WIDEST = 2.0
"""The tangent of the largest half angle of a frame."""


@dataclass(frozen=True)
class Sight:
    """The same number of points for each of B poses. Positions are in the camera's frame."""

    centre: Tensor
    """(B, 1, 3)."""
    position: Tensor
    """(B, M, 3), spread over what is seen of the surface."""
    normal: Tensor
    albedo: Tensor
    outline: Tensor
    """(B, N, 3), spread along the silhouette."""
    outward: Tensor
    """(B, N, 3): one sample's length, across the outline and the line of sight."""
    area: Tensor
    """(B,): the silhouette's solid angle."""
    perimeter: Tensor
    covered: Tensor
    """(B, side, side)."""
    from_camera: Tensor
    """(B, 3, 3): from rays of the real camera to homogeneous samples of `covered`."""
    cell: float
    """The length of a sample at the object's centre."""

    def covers(self, rays: Tensor) -> Tensor:
        """(B, n): which of the camera's (n, 3) rays meet the object."""
        seen, side = rays @ self.from_camera.mT, self.covered.shape[1]
        x, y = (seen[..., :2] / seen[..., 2:]).nan_to_num(0).round().clamp(0, side - 1).unbind(-1)
        return self.covered.flatten(1).gather(1, (y * side + x).long())


class Sitter:
    """One of a scene's objects as it looks now, at a level of detail for each size of frame."""

    def __init__(self, scene: Scene, name: str) -> None:
        placed, (materials, colors) = scene.objects[name], scene.look(name)
        own = (placed.mesh.vertices + scene[f"{name}.vertex_translation"]) * scene[f"{name}.scale"]
        used = own[placed.mesh.faces.unique()]
        self.centre = (used.amin(0) + used.amax(0)) / 2
        self.radius = float((used - self.centre).norm(dim=1).max()) or 1.0
        vertices = (own - self.centre) / self.radius
        self._mesh = replace(placed.mesh, vertices=vertices, materials=materials, colors=colors)
        self._camera = scene.cameras[0]
        self._levels: dict[int, Scene] = {}

    @cached_property
    def axes(self) -> tuple[Tensor, Tensor]:
        """The centroid of the surface, and its three principal axes as rows."""
        vertices, faces = self._mesh.vertices, self._mesh.faces
        areas = face_normals(vertices, faces).norm(dim=1).repeat_interleave(3) + 1e-20
        corners = vertices[faces.ravel()]
        return areas @ corners / areas.sum(), torch.linalg.eigh(corners.T.cov(aweights=areas))[1].T

    def look(self, rotation: Tensor, centre: Tensor, side: int, points: int) -> Sight:
        """At (B, 3, 3) rotations and (B, 3) centres, both in a camera's frame."""
        distance = centre.norm(dim=1).clamp_min(1e-6)
        focal = (side / 2 - 1.5) * (distance.square() - 1).clamp_min(WIDEST**-2).sqrt()
        aim = facing(centre)
        intrinsics = torch.diag_embed(torch.stack([focal, focal, torch.ones_like(focal)], dim=1))
        intrinsics[:, :2, 2] = (side - 1) / 2
        poses = pad(aim @ rotation, (0, 1, 0, 1))
        poses[:, 2, 3], poses[:, 3, 3] = distance, 1
        viewport = Viewport(intrinsics.double(), poses.double(), side, side, False)
        fragments = rasterize_through(self._level(side), viewport)
        places = (fragments.view * side + fragments.rows) * side + fragments.columns
        numbers = places.new_full((len(centre) * side * side,), -1)
        numbers[places] = torch.arange(len(places), device=places.device)
        covered = (numbers >= 0).view(-1, side, side)
        inner, counts = _chosen(covered, points)
        around = pad(covered, (1, 1, 1, 1))
        within = around[:, :-2, 1:-1] & around[:, 2:, 1:-1] & around[:, 1:-1, :-2]
        edge, lengths = _chosen(covered & ~(within & around[:, 1:-1, 2:]), points // 2)

        def values(table: Tensor, where: Tensor) -> Tensor:
            # A last column stands in for the samples of a pose that shows none.
            return pad(table.T, (0, 1))[:, numbers[where]].permute(1, 2, 0)

        outline = values(fragments.position, edge) @ rotation.mT + centre[:, None]
        way = _outward(covered, edge)
        outward = way @ aim[:, :2] * ((outline @ aim[:, 2, :, None]) / focal[:, None, None])
        return Sight(
            centre=centre[:, None],
            position=values(fragments.position, inner) @ rotation.mT + centre[:, None],
            normal=values(fragments.normal, inner) @ rotation.mT,
            albedo=values(fragments.albedo, inner),
            # On average the true outline lies this far beyond the last samples that it covers.
            outline=outline + outward * way.abs().amax(-1, keepdim=True) / 2,
            outward=outward,
            area=counts / focal.square(),
            perimeter=lengths * (2 / (side - 3)),
            covered=covered,
            from_camera=intrinsics @ aim,
            cell=2 / (side - 3),
        )

    def _level(self, side: int) -> Scene:
        """The mesh, without the vertices that a frame of this size would not tell apart."""
        cells = side // 2 if side < 64 else side
        cells *= len(self._mesh.faces) > 8 * cells**2 and side <= 96
        if cells not in self._levels:
            objects = {"sitter": SceneObject(_simplified(self._mesh, cells))}
            settings, device = RenderSettings(samples=1), self.centre.device
            self._levels[cells] = Scene(objects, [self._camera], settings, device)
        return self._levels[cells]


def _simplified(mesh: Mesh, cells: int) -> Mesh:
    if not cells:
        return mesh
    groups = clusters(mesh.vertices, 2 / cells)
    faces = groups[mesh.faces]
    if not (kept := (faces != faces.roll(1, dims=1)).all(1)).any():
        return mesh
    return Mesh(
        means(mesh.vertices, groups),
        faces[kept],
        mesh.uvs,
        None if mesh.uv_faces is None else mesh.uv_faces[kept],
        colors=None if mesh.colors is None else means(mesh.colors, groups),
        materials=mesh.materials,
        face_materials=mesh.material_indices[kept],
    )


def facing(directions: Tensor) -> Tensor:
    """(B, 3, 3): rotations of a camera that bring directions onto its z axis."""
    z = normalize(directions, dim=-1)
    x = normalize(torch.linalg.cross(z.new_tensor([1e-6, 1, 0]).expand_as(z), z), dim=-1)
    return torch.stack([x, torch.linalg.cross(z, x), z], dim=-2)


def _chosen(marked: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(B, count) flat places among each image's marked samples, and how many it has."""
    places = pad(marked.flatten().nonzero()[:, 0], (0, 1))
    counts = marked.flatten(1).sum(1)
    return places[
        (counts.cumsum(0) - counts)[:, None] + spread(counts, count, marked.device)
    ], counts


def _outward(covered: Tensor, places: Tensor) -> Tensor:
    """(B, N, 2) unit vectors away from the covered samples round each place."""
    side, steps = covered.shape[1], torch.arange(-2, 3, device=covered.device)
    down, across = (part.flatten() for part in torch.meshgrid(steps, steps, indexing="ij"))
    near = (places[..., None] + down * side + across).clamp(0, covered.numel() - 1)
    offsets = torch.stack([across, down], dim=1).float()
    pulls = offsets * (-offsets.square().sum(1, keepdim=True) / 4).exp()
    return normalize(covered.flatten()[near].float() @ -pulls, dim=-1)
