"""The dotted names of a scene's parameters, which can be checked without loading the scene."""

from collections.abc import Iterable, Mapping

from .errors import InputError, suggestion

CAMERAS = "cameras"
LOOKS = ("color", "vertex_colors", "texture")
FINISHES = ("roughness", "metalness")
SHAPING = ("translation", "vertex_translation", "rotation", "pose", "scale")
CAMERA_KINDS = ("pose", "focal", "principal_point")
LIGHT_KINDS = {
    "ambient": ("intensity",),
    "directional": ("intensity", "direction"),
    "point": ("intensity", "position"),
    "spot": ("intensity", "position", "direction"),
    "harmonic": ("coefficients",),
    "area": ("intensity", "position", "direction"),
    "environment": ("intensity",),
}
SHADED_LIGHTS = {
    "lit": ("ambient", "directional", "point", "spot", "harmonic"),
    "pathtraced": ("ambient", "area", "environment"),
}

Owners = Mapping[str, tuple[str, ...]]
"""The kinds of parameter that each named thing has."""


def owners(objects: Iterable[str], light_types: Mapping[str, str]) -> Owners:
    kinds: dict[str, tuple[str, ...]] = dict.fromkeys(objects, (*SHAPING, *LOOKS, *FINISHES))
    for name, light_type in light_types.items():
        if name in kinds:
            raise InputError(f"'{name}' names both an object and a light")
        kinds[name] = LIGHT_KINDS[light_type]
    return kinds | {CAMERAS: CAMERA_KINDS}


def check_lights(shading: str, light_types: Mapping[str, str]) -> None:
    if (known := SHADED_LIGHTS.get(shading)) is None:
        return
    if not light_types:
        raise InputError(f"`shading: {shading}` needs at least one light")
    for name, light_type in light_types.items():
        if light_type not in known:
            raise InputError(
                f"'{name}' is {light_type}, but `shading: {shading}` takes only {', '.join(known)}"
            )


def parameter_names(known: Owners) -> list[str]:
    return [f"{owner}.{kind}" for owner, kinds in known.items() for kind in kinds]


def split(name: str, known: Owners) -> tuple[str, str]:
    """A parameter's owner and kind."""
    owner, _, kind = name.rpartition(".")
    if kind not in known.get(owner, ()):
        raise InputError(f"unknown parameter '{name}'; {suggestion(name, parameter_names(known))}")
    return owner, kind


def rivals(name: str) -> list[str]:
    """The parameters that set the same thing as this one, and so cannot be fitted with it."""
    owner, _, kind = name.rpartition(".")
    others = {"pose": ("rotation", "translation"), "rotation": ("pose",), "translation": ("pose",)}
    kinds = [look for look in LOOKS if look != kind] if kind in LOOKS else others.get(kind, ())
    return [f"{owner}.{other}" for other in kinds]
