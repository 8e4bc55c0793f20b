"""Meshes, cameras, lights and scenes as tensors. The conventions are in docs/conventions.md."""

from .camera import Camera
from .lens import Lens
from .light import Light
from .mesh import Material, Mesh
from .model import Model
from .placed import SceneObject
from .scene import Scene
from .settings import RenderSettings

__all__ = [
    "Camera",
    "Lens",
    "Light",
    "Material",
    "Mesh",
    "Model",
    "RenderSettings",
    "Scene",
    "SceneObject",
]
