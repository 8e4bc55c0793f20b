"""Bakes an object's albedo into a texture, from which a fit of that texture can start."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...geometry.texels import pull_push_
from ...rendering.render import rasterize
from ...scene.camera import Camera
from ...scene.instance import SceneObject
from ...scene.material import BASE_COLOR
from ...scene.mesh import Mesh
from ...scene.scene import Scene

GUTTER_PRIOR = 1e-3
"""The weight of the fill between charts. It is small, so that covered texels keep their colour."""


@torch.no_grad()
def bake(scene: Scene, name: str, size: int) -> tuple[Mesh, Tensor]:
    """An object's mesh with new UVs for its current shape, and its (size, size, 3) albedo map."""
    mesh = scene.objects[name].mesh
    materials, colors = scene.appearance(name)
    albedo = replace(mesh, materials=materials, colors=colors).vertex_albedo()
    bare = mesh.with_material(replace(materials[0].filled(BASE_COLOR, None), clamp=True))
    deformed = replace(bare, vertices=scene.local_vertices(name), uvs=None, uv_faces=None)
    atlas = deformed.unwrapped(size)
    assert atlas.uvs is not None and atlas.uv_faces is not None
    # In UV space the mesh is a flat one, which a camera of the texture's size sees whole.
    flat = SceneObject(Mesh(pad(atlas.uvs, (0, 1), value=1.0), atlas.uv_faces))
    texel_from_uv = torch.tensor([[size, 0, -0.5], [0, size, -0.5], [0, 0, 1.0]])
    camera = Camera(texel_from_uv, torch.eye(3), torch.zeros(3), size, size)
    fragments = rasterize(Scene({name: flat}, [camera], device=scene.device))
    images = fragments.resolve(fragments.interpolate(albedo, mesh.faces))
    color, mask = (image[0].flip(0) for image in images)
    texture = pull_push_((color / mask[..., None].clamp_min(1e-6)).contiguous(), mask, GUTTER_PRIOR)
    return replace(atlas, vertices=mesh.vertices), texture
