"""Turns an object's look into a texture, from which a fit of that texture can start."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...geometry.texels import spread_
from ...rendering.render import rasterize
from ...scene.camera import Camera
from ...scene.instance import SceneObject
from ...scene.mesh import Mesh
from ...scene.scene import Scene
from ...scene.settings import RenderSettings


@torch.no_grad()
def baked(scene: Scene, name: str, size: int) -> tuple[Mesh, Tensor]:
    """The object's mesh as it is now, with UVs of its own, and a texture of how it looks."""
    (materials, colors), mesh = scene.look(name), scene.objects[name].mesh
    albedo = replace(mesh, materials=materials, colors=colors).vertex_albedo()
    plain = replace(materials[0], texture=None, mips=None, clamp=True)
    shape = replace(mesh.painted(plain), vertices=scene.own_vertices(name), uvs=None, uv_faces=None)
    shape = shape.unwrapped(size)
    assert shape.uvs is not None and shape.uv_faces is not None
    # In UV space the mesh is a flat one, which a camera of the texture's size sees whole.
    flat = Mesh(pad(shape.uvs, (0, 1), value=1.0), shape.uv_faces)
    texels = torch.tensor([[size, 0, -0.5], [0, size, -0.5], [0, 0, 1.0]])
    camera = Camera(texels, torch.eye(3), torch.zeros(3), size, size)
    fragments = rasterize(
        Scene({name: SceneObject(flat)}, [camera], RenderSettings(), scene.device)
    )
    image, mask = (
        own[0].flip(0) for own in fragments.resolve(fragments.interpolate(albedo, mesh.faces))
    )
    texture = spread_((image / mask[..., None].clamp_min(1e-6)).contiguous(), mask, 1e-3)
    return replace(shape, vertices=mesh.vertices), texture
