"""The names of parameters, lights and losses, which can be checked without loading a scene."""

from collections import Counter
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

LOSS_TARGETS = {
    **dict.fromkeys(("color", "color_l1", "color_robust", "ssim"), "color"),
    **dict.fromkeys(("normal", "normal_l1"), "normal"),
    **{kind: kind for kind in ("mask", "depth", "keypoints")},
    **dict.fromkeys(("smoothness", "distance"), ""),
}
"""The built-in losses, and the kind of target that each needs."""

Owners = Mapping[str, tuple[str, ...]]
"""The kinds of parameter that each named thing has."""


def owners(
    objects: Iterable[str], light_types: Mapping[str, str], models: Iterable[str] = ()
) -> Owners:
    named: list[tuple[str, tuple[str, ...]]]
    named = [(name, (*SHAPING, *LOOKS, *FINISHES)) for name in objects]
    named += [(name, LIGHT_KINDS[light_type]) for name, light_type in light_types.items()]
    named += [*((name, ("code",)) for name in models), (CAMERAS, CAMERA_KINDS)]
    if twice := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise InputError(f"'{twice[0]}' names more than one object, light or model")
    return dict(named)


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
