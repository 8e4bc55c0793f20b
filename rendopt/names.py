"""The dotted names of a scene's parameters. Checking one needs neither torch nor a loaded scene."""

from collections.abc import Iterable

from .errors import InputError, suggestion

CAMERAS = "cameras"
LOOKS = ("color", "vertex_colors", "texture")
OBJECT_KINDS = ("translation", "vertex_translation", "rotation", "pose", "scale", *LOOKS)
CAMERA_KINDS = ("pose", "focal", "principal_point")


def parameter_names(objects: Iterable[str]) -> list[str]:
    names = [f"{name}.{kind}" for name in objects for kind in OBJECT_KINDS]
    return names + [f"{CAMERAS}.{kind}" for kind in CAMERA_KINDS]


def split(name: str, objects: Iterable[str]) -> tuple[str, str]:
    """A parameter's owner and kind."""
    owner, _, kind = name.rpartition(".")
    if kind not in (CAMERA_KINDS if owner == CAMERAS else OBJECT_KINDS if owner in objects else ()):
        raise InputError(
            f"unknown parameter '{name}'; {suggestion(name, parameter_names(objects))}"
        )
    return owner, kind


def rivals(name: str) -> list[str]:
    """The parameters that set the same thing as this one, and so cannot be fitted with it."""
    owner, _, kind = name.rpartition(".")
    others = {"pose": ("rotation", "translation"), "rotation": ("pose",), "translation": ("pose",)}
    kinds = [look for look in LOOKS if look != kind] if kind in LOOKS else others.get(kind, ())
    return [f"{owner}.{other}" for other in kinds]
