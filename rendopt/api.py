"""The public names, which `rendopt` itself hands out."""

from .errors import FitError, InputError, RendoptWarning
from .formats import load_mesh
from .formats.images import save_image
from .objectives.losses import robust, ssim
from .optim.leaves import leaf
from .optim.minimize import minimize
from .optim.parameter import Parameter
from .optim.records import Outcome, Step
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
from .scene.material import Material
from .scene.mesh import Mesh
from .scene.model import Model
from .scene.scene import Scene
from .scene.settings import RenderSettings
from .sweeps import sweep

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
