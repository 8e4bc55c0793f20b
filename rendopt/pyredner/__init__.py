"""redner's Python interface on rendopt's rasteriser: ``import rendopt.pyredner as pyredner``.

docs/redner.md says what is the same, what differs and what needs real redner.
"""

from typing import TYPE_CHECKING

from .camera import Camera as Camera
from .camera import automatic_camera_placement as automatic_camera_placement
from .camera import camera_type as camera_type
from .camera import gen_look_at_matrix as gen_look_at_matrix
from .camera import generate_intrinsic_mat as generate_intrinsic_mat
from .device import get_device as get_device
from .device import get_use_gpu as get_use_gpu
from .device import set_device as set_device
from .device import set_print_timing as set_print_timing
from .device import set_use_gpu as set_use_gpu
from .files import imread as imread
from .files import imwrite as imwrite
from .files import load_obj as load_obj
from .files import save_obj as save_obj
from .geometry import compute_vertex_normal as compute_vertex_normal
from .geometry import gen_rotate_matrix as gen_rotate_matrix
from .geometry import gen_scale_matrix as gen_scale_matrix
from .geometry import gen_translate_matrix as gen_translate_matrix
from .geometry import generate_quad_light as generate_quad_light
from .geometry import generate_sphere as generate_sphere
from .lights import AmbientLight as AmbientLight
from .lights import DeferredLight as DeferredLight
from .lights import DirectionalLight as DirectionalLight
from .lights import PointLight as PointLight
from .lights import SpotLight as SpotLight
from .rendering import channels as channels
from .rendering import render_albedo as render_albedo
from .rendering import render_deferred as render_deferred
from .rendering import render_g_buffer as render_g_buffer
from .rendering import render_generic as render_generic
from .rendering import render_pathtracing as render_pathtracing
from .rendering import sampler_type as sampler_type
from .scene import AreaLight as AreaLight
from .scene import EnvironmentMap as EnvironmentMap
from .scene import Material as Material
from .scene import Object as Object
from .scene import Scene as Scene
from .scene import Shape as Shape
from .scene import Texture as Texture

if not TYPE_CHECKING:  # Type checkers go by the imports above, and report any other name.
    __all__ = sorted(name for name, value in globals().items() if callable(value))

    def __getattr__(name: str) -> object:
        covered = ", ".join(__all__)
        raise AttributeError(f"'{name}' is not covered by rendopt.pyredner, which has: {covered}")
