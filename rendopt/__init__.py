"""rendopt finds the scene parameters that make a render match target images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import FitError, InputError, RendoptWarning

if TYPE_CHECKING:
    from .formats import load_mesh
    from .formats.images import save_image
    from .objectives.losses import robust, ssim
    from .optim.leaves import leaf
    from .optim.minimize import minimize
    from .optim.records import Outcome, Parameter, Step
    from .rendering.lighting import Gloss, illuminate
    from .rendering.protocol import Rendering
    from .rendering.raster.fragments import Fragments
    from .rendering.render import rasterize, render
    from .reporting.monitor import monitor
    from .runs.job import load_scene
    from .runs.result import Result, load_result
    from .runs.run import fit, resume
    from .scene.camera import Camera
    from .scene.instance import SceneObject
    from .scene.lens import Lens
    from .scene.lights import Light
    from .scene.mesh import Material, Mesh
    from .scene.model import Model
    from .scene.scene import Scene
    from .scene.settings import RenderSettings
    from .sweeps import sweep

__version__ = "0.1.0"

__all__ = [
    "Camera",
    "FitError",
    "Fragments",
    "Gloss",
    "InputError",
    "Lens",
    "Light",
    "Material",
    "Mesh",
    "Model",
    "Outcome",
    "Parameter",
    "RenderSettings",
    "Rendering",
    "RendoptWarning",
    "Result",
    "Scene",
    "SceneObject",
    "Step",
    "fit",
    "illuminate",
    "leaf",
    "load_mesh",
    "load_result",
    "load_scene",
    "minimize",
    "monitor",
    "rasterize",
    "render",
    "resume",
    "robust",
    "save_image",
    "ssim",
    "sweep",
]

_HOMES = (
    "optim.leaves",
    "scene.scene",
    "scene.lens",
    "formats",
    "formats.images",
    "rendering.render",
    "rendering.lighting",
    "optim.minimize",
    "objectives.losses",
    "reporting.monitor",
    "runs.job",
    "runs.result",
    "runs.run",
    "sweeps",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line can answer without waiting for torch."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f".{home}", __name__), name):
            globals()[name] = getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module 'rendopt' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
