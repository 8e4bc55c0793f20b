"""Meshes, cameras and scenes as tensors. The conventions are in docs/conventions.md."""

from .camera import Camera
from .mesh import Material, Mesh
from .scene import RenderSettings, Scene, SceneObject

__all__ = ["Camera", "Material", "Mesh", "RenderSettings", "Scene", "SceneObject"]
