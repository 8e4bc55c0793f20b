"""redner's Python interface on rendopt's rasteriser: ``import rendopt.pyredner as pyredner``.

docs/redner.md says what is the same, what differs and what needs real redner.
"""

from typing import Any

from .camera import (
    Camera,
    automatic_camera_placement,
    camera_type,
    gen_look_at_matrix,
    generate_intrinsic_mat,
)
from .device import get_device, get_use_gpu, set_device, set_print_timing, set_use_gpu
from .files import imread, imwrite, load_obj, save_obj
from .geometry import (
    compute_vertex_normal,
    gen_rotate_matrix,
    gen_scale_matrix,
    gen_translate_matrix,
    generate_quad_light,
    generate_sphere,
)
from .lights import AmbientLight, DeferredLight, DirectionalLight, PointLight, SpotLight
from .rendering import (
    channels,
    render_albedo,
    render_deferred,
    render_g_buffer,
    render_generic,
    render_pathtracing,
    sampler_type,
)
from .scene import AreaLight, EnvironmentMap, Material, Object, Scene, Shape, Texture

__all__ = [
    "AmbientLight",
    "AreaLight",
    "Camera",
    "DeferredLight",
    "DirectionalLight",
    "EnvironmentMap",
    "Material",
    "Object",
    "PointLight",
    "Scene",
    "Shape",
    "SpotLight",
    "Texture",
    "automatic_camera_placement",
    "camera_type",
    "channels",
    "compute_vertex_normal",
    "gen_look_at_matrix",
    "gen_rotate_matrix",
    "gen_scale_matrix",
    "gen_translate_matrix",
    "generate_intrinsic_mat",
    "generate_quad_light",
    "generate_sphere",
    "get_device",
    "get_use_gpu",
    "imread",
    "imwrite",
    "load_obj",
    "render_albedo",
    "render_deferred",
    "render_g_buffer",
    "render_generic",
    "render_pathtracing",
    "sampler_type",
    "save_obj",
    "set_device",
    "set_print_timing",
    "set_use_gpu",
]


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"'{name}' is not covered by rendopt.pyredner, which has: {', '.join(__all__)}"
    )
