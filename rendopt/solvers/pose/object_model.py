"""Renders an object at many poses in one batch, each by a virtual camera that just frames it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ...geometry.normals import face_normals
from ...rendering.render import rasterize_through
from ...rendering.viewport import Viewport
from ...scene import rotations
from ...scene.camera import Camera
from ...scene.instance import SceneObject
from ...scene.mesh import Mesh
from ...scene.parameters import SCALE
from ...scene.scene import Scene
from ...scene.settings import RenderSettings
from .hypotheses import Hypotheses
from .photo import stratified_indices

MAX_HALF_FOV_TANGENT = 2.0
"""Limits a virtual camera's field of view, which would reach 180° at the bounding sphere."""
MARGIN = 1.5
"""Samples between the bounding sphere and the render's border, which must stay uncovered."""
HALF_DETAIL_BELOW, FULL_DETAIL_ABOVE = 64, 96
"""Render sizes that set the level of detail. Small renders only rank hypotheses, so their vertices
are clustered in cells of two samples. Large ones decide the accuracy, and use the whole mesh."""
MIN_FACES_PER_CELL = 8
"""With fewer faces for each cell of the render, clustering would remove too few to pay."""


@dataclass(frozen=True)
class HypothesisRender:
    """Points sampled from the renders of B hypotheses, in the real camera's frame and in radii."""

    rotation: Tensor
    """(B, 3, 3) rotations from the object's frame."""
    centre: Tensor
    """(B, 1, 3) positions of the object's centre."""
    axes: Tensor
    """(B, 2, 3) unit x and y axes of the virtual cameras, which look at the centres."""
    position: Tensor
    """(B, M, 3) points spread evenly over the image of the visible surface."""
    normal: Tensor
    """(B, M, 3) unit normals at those points."""
    albedo: Tensor
    """(B, M, 3) linear RGB albedo at those points."""
    outline: Tensor
    """(B, N, 3) points spread evenly along the outline of the silhouette."""
    outward: Tensor
    """(B, N, 3) outward normals of the outline, in the plane of `axes` and one sample long."""
    solid_angle: Tensor
    """(B,) sizes of the silhouettes, in steradians."""
    perimeter: Tensor
    """(B,) lengths of the outlines, in radii."""
    covered: Tensor
    """(B, size, size) boolean silhouettes."""
    sample_from_ray: Tensor
    """(B, 3, 3) homographies from rays of the real camera to samples of `covered`."""
    sample_size: float
    """The width of a sample at the object's centre, in radii."""

    def covers(self, rays: Tensor) -> Tensor:
        """Return (B, n) flags for the (n, 3) or (B, n, 3) camera rays that hit the object."""
        size = self.covered.shape[1]
        hits = rays @ self.sample_from_ray.mT
        x, y = (hits[..., :2] / hits[..., 2:]).nan_to_num(0).round().clamp(0, size - 1).unbind(-1)
        return self.covered.flatten(1).gather(1, (y * size + x).long())


class ObjectModel:
    """Meshes that move as one rigid object, centred and scaled to radius 1.

    `centre` (3,) and `radius` are those of their bounding sphere, in the meshes' frame and in scene
    units. `scale` is what the meshes have already been multiplied by. `camera` is any of the
    scene's, and affects no render.
    """

    def __init__(self, meshes: Mapping[str, Mesh], scale: Tensor, camera: Camera) -> None:
        self.scale = scale
        used = torch.cat([mesh.vertices[mesh.faces.unique()] for mesh in meshes.values()])
        self.centre = (used.amin(0) + used.amax(0)) / 2
        self.radius = float((used - self.centre).norm(dim=1).max()) or 1.0
        self.meshes = {
            name: replace(mesh, vertices=(mesh.vertices - self.centre) / self.radius)
            for name, mesh in meshes.items()
        }
        self._camera = camera
        self._scenes: dict[int, Scene] = {}

    @classmethod
    def of_object(cls, scene: Scene, name: str) -> Self:
        """One object in its own frame, with its current shape, scale and albedo."""
        scale = scene[SCALE.of(name)].clone()
        mesh = replace(_painted(scene, name), vertices=scene.local_vertices(name) * scale)
        return cls({name: mesh}, scale, scene.cameras[0])

    @classmethod
    def of_scene(cls, scene: Scene, names: Iterable[str]) -> Self:
        """Several objects as they now stand, in the world's frame."""
        meshes = {}
        for name in names:
            mesh = replace(_painted(scene, name), vertices=scene.vertices(name))
            if mesh.normals is not None:
                indices = scene.objects[name].mesh.shading_normals.faces
                mesh = replace(mesh, normals=normalize(scene.normals(name)), normal_faces=indices)
            meshes[name] = mesh
        return cls(meshes, torch.ones((), device=scene.device), scene.cameras[0])

    def hypothesis(self, pose: Tensor) -> Hypotheses:
        """Return a batch of one for a 4x4 rigid pose, from object to world in scene units."""
        # A rotation that was typed in is orthonormal only to a few digits.
        left, _, right = torch.linalg.svd(pose[:3, :3].double())
        centre = left @ right @ self.centre.double() + pose[:3, 3]
        return Hypotheses((left @ right)[None], centre[None] / self.radius, centre.new_ones(1))

    def poses(self, hypotheses: Hypotheses) -> Tensor:
        """Return the (B, 4, 4) rigid poses of hypotheses, from object to world in scene units."""
        arm = hypotheses.size[:, None] * (hypotheses.rotation @ self.centre.double())
        origin = hypotheses.centre * self.radius - arm
        return rotations.affine(hypotheses.rotation, origin)

    @cached_property
    def principal_axes(self) -> tuple[Tensor, Tensor]:
        """The surface's (3,) centroid and its (3, 3) principal axes as rows, in object space."""
        meshes = self.meshes.values()
        normals = torch.cat([face_normals(mesh.vertices, mesh.faces) for mesh in meshes])
        areas = normals.norm(dim=1).repeat_interleave(3) + 1e-20
        corners = torch.cat([mesh.vertices[mesh.faces.ravel()] for mesh in meshes])
        return areas @ corners / areas.sum(), torch.linalg.eigh(corners.T.cov(aweights=areas))[1].T

    def render(self, rotation: Tensor, centre: Tensor, size: int, points: int) -> HypothesisRender:
        """Render (B, 3, 3) rotations at (B, 3) centres, both in a real camera's frame.

        Each virtual camera shares the real one's position and is turned towards its hypothesis,
        so it sees the same surface. Its image is `size` samples square. M is `points`, and N half.
        """
        distance = centre.norm(dim=1).clamp_min(1e-6)
        half_width = size / 2 - MARGIN
        focal = half_width * (distance.square() - 1).clamp_min(MAX_HALF_FOV_TANGENT**-2).sqrt()
        aim = _look_along(centre)
        intrinsics = torch.diag_embed(torch.stack([focal, focal, torch.ones_like(focal)], dim=1))
        intrinsics[:, :2, 2] = (size - 1) / 2
        poses = rotations.affine(aim @ rotation, pad(distance[:, None], (2, 0)))
        viewport = Viewport(intrinsics.double(), poses.double(), size, size, False)
        fragments = rasterize_through(self._scene_for(size), viewport)

        samples = (fragments.view * size + fragments.rows) * size + fragments.columns
        fragment_at = samples.new_full((len(centre) * size * size,), -1)
        fragment_at[samples] = torch.arange(len(samples), device=samples.device)
        covered = (fragment_at >= 0).view(-1, size, size)
        padded = pad(covered, (1, 1, 1, 1))
        interior = padded[:, :-2, 1:-1] & padded[:, 2:, 1:-1] & padded[:, 1:-1, :-2]
        surface, areas = _subsample(covered, points)
        border, lengths = _subsample(covered & ~(interior & padded[:, 1:-1, 2:]), points // 2)

        def gather(attribute: Tensor, chosen: Tensor) -> Tensor:
            # An uncovered sample has index -1, and so reads the zeros that are appended here.
            return pad(attribute.T, (0, 1))[:, fragment_at[chosen]].permute(1, 2, 0)

        outline = gather(fragments.position, border) @ rotation.mT + centre[:, None]
        normals = _outline_normals(covered, border)
        outward = normals @ aim[:, :2] * ((outline @ aim[:, 2, :, None]) / focal[:, None, None])
        return HypothesisRender(
            rotation=rotation,
            centre=centre[:, None],
            axes=aim[:, :2],
            position=gather(fragments.position, surface) @ rotation.mT + centre[:, None],
            normal=gather(fragments.normal, surface) @ rotation.mT,
            albedo=gather(fragments.albedo, surface),
            # On average the true outline lies this far beyond the last samples that it covers.
            outline=outline + outward * normals.abs().amax(-1, keepdim=True) / 2,
            outward=outward,
            solid_angle=areas / focal.square(),
            perimeter=lengths * (1 / half_width),
            covered=covered,
            sample_from_ray=intrinsics @ aim,
            sample_size=1 / half_width,
        )

    def _scene_for(self, size: int) -> Scene:
        """Return a scene of the meshes alone, at the level of detail for a render of this size."""
        cells = size // 2 if size < HALF_DETAIL_BELOW else size
        faces = sum(len(mesh.faces) for mesh in self.meshes.values())
        if size > FULL_DETAIL_ABOVE or faces <= MIN_FACES_PER_CELL * cells**2:
            cells = 0
        if cells not in self._scenes:
            alone = {
                name: SceneObject(_decimated(mesh, cells) if cells else mesh)
                for name, mesh in self.meshes.items()
            }
            settings = RenderSettings(samples=1)
            self._scenes[cells] = Scene(alone, [self._camera], settings, self.centre.device)
        return self._scenes[cells]


def _painted(scene: Scene, name: str) -> Mesh:
    """Return an object's mesh with its current materials and vertex colours."""
    materials, colors = scene.appearance(name)
    return replace(scene.objects[name].mesh, materials=materials, colors=colors)


def _decimated(mesh: Mesh, cells: int) -> Mesh:
    """Cluster the vertices of a mesh of radius 1 on a grid with `cells` cells along each side."""
    groups = cluster_vertices(mesh.vertices, 2 / cells)
    faces = groups[mesh.faces]
    kept = (faces != faces.roll(1, dims=1)).all(1)
    if not kept.any():
        return mesh
    return Mesh(
        cluster_means(mesh.vertices, groups),
        faces[kept],
        mesh.uvs,
        None if mesh.uv_faces is None else mesh.uv_faces[kept],
        colors=None if mesh.colors is None else cluster_means(mesh.colors, groups),
        materials=mesh.materials,
        face_materials=mesh.material_indices[kept],
    )


def cluster_vertices(vertices: Tensor, cell: float) -> Tensor:
    """The (V,) cluster of each of (V, 3) vertices, on a grid whose cells are `cell` wide.

    Clusters are numbered from 0 without gaps.
    """
    x, y, z = ((vertices - vertices.amin(0)) / cell).long().T
    side = int(torch.stack([x, y, z]).max()) + 1
    labels: Tensor = ((x * side + y) * side + z).unique(return_inverse=True)[1]
    return labels


def cluster_means(values: Tensor, groups: Tensor) -> Tensor:
    """The (G, C) mean of (V, C) values in each of the G clusters that (V,) `groups` names."""
    counts = torch.bincount(groups)[:, None]
    return values.new_zeros(len(counts), values.shape[1]).index_add_(0, groups, values) / counts


def _look_along(directions: Tensor) -> Tensor:
    """Return the (B, 3, 3) rotations that bring (B, 3) directions onto z, keeping y downwards."""
    z = normalize(directions, dim=-1)
    x = normalize(torch.linalg.cross(z.new_tensor([1e-6, 1, 0]).expand_as(z), z), dim=-1)
    return torch.stack([x, torch.linalg.cross(z, x), z], dim=-2)


def _subsample(marked: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Choose `count` of the marked samples, evenly, in each of (B, size, size) boolean images.

    Returns (B, count) indices into the flattened batch, and the (B,) numbers of marked samples.
    """
    indices = pad(marked.flatten().nonzero()[:, 0], (0, 1))
    totals = marked.flatten(1).sum(1)
    firsts = totals.cumsum(0) - totals
    return indices[firsts[:, None] + stratified_indices(totals, count, marked.device)], totals


def _outline_normals(covered: Tensor, border: Tensor) -> Tensor:
    """Return (B, N, 2) outward unit normals of the silhouettes at (B, N) flat sample indices.

    They follow the coverage's gradient, by a 5x5 derivative of a Gaussian of variance 2.
    """
    steps = torch.arange(-2, 3, device=covered.device)
    down, across = torch.cartesian_prod(steps, steps).T
    window = (border[..., None] + down * covered.shape[1] + across).clamp(0, covered.numel() - 1)
    offsets = torch.stack([across, down], dim=1).float()
    kernel = offsets * (-offsets.square().sum(1, keepdim=True) / 4).exp()
    return normalize(covered.flatten()[window].float() @ -kernel, dim=-1)
