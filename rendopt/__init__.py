"""rendopt finds the scene parameters that make a render match target images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import FitError, InputError, RendoptWarning

if TYPE_CHECKING:
    from .experiment.job import load_scene
    from .experiment.result import Result, load_result
    from .experiment.run import fit, resume
    from .fitting.loop import minimize
    from .fitting.losses import robust, ssim
    from .fitting.records import Outcome, Parameter, Step
    from .formats import load_mesh
    from .formats.images import save_image
    from .leaves import leaf
    from .renderers import Fragments, Gloss, Rendering, illuminate, rasterize, render
    from .reporting.monitor import monitor
    from .scene import (
        Camera,
        Lens,
        Light,
        Material,
        Mesh,
        Model,
        RenderSettings,
        Scene,
        SceneObject,
    )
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
    "leaves",
    "scene",
    "formats",
    "formats.images",
    "renderers",
    "fitting.loop",
    "fitting.losses",
    "reporting.monitor",
    "experiment.job",
    "experiment.result",
    "experiment.run",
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
