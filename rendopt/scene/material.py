"""Materials in glTF's metallic-roughness model, and the slots that they are made of."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from ..deferred import torch


@dataclass(frozen=True)
class Slot:
    """One input of the BSDF, which a material fills with a constant or a texture.

    Config keys and parameters are made from the slots, and go by the names of `Material`'s fields.
    """

    constant: str
    """The field that holds the constant: (channels,), or a scalar for one channel."""
    channels: int
    default: float
    """The value of each channel where a material gives none."""
    texture: str | None = None
    """The field that holds the (H, W, channels) texture, if the slot takes one."""
    color_space: Literal["linear", "srgb"] = "linear"
    """How integer image files encode that texture. Tensors are always linear."""


BASE_COLOR = Slot("color", 3, 0.5, "texture", "srgb")
GLOSS_SLOTS = (Slot("roughness", 1, 0.5), Slot("metalness", 1, 0.0))
"""A material that fills none of these is Lambertian, with no highlight at all."""
SLOTS = (BASE_COLOR, *GLOSS_SLOTS)


@dataclass(frozen=True, eq=False)
class Material:
    """How a surface reflects light. All values are linear."""

    color: torch.Tensor = field(default_factory=lambda: torch.full((3,), BASE_COLOR.default))
    """(3,): the base colour. A texture, or the mesh's vertex colours, replace it."""
    texture: torch.Tensor | None = None
    """(H, W, 3): the base colour as a texture, with row 0 on top."""
    clamp: bool | tuple[bool, bool] = False
    """Whether the texture ends at its edges, instead of repeating: for both axes, or u and v."""
    roughness: torch.Tensor | None = None
    """A scalar from 0 to 1: glTF's perceptual roughness."""
    metalness: torch.Tensor | None = None
    """A scalar from 0, a dielectric, to 1, a metal."""
    mips: tuple[torch.Tensor, ...] | None = None
    """The texture's coarser levels, each half the size of the last. By default, area means."""

    @property
    def clamps(self) -> tuple[bool, bool]:
        """`clamp`, for u and for v."""
        return self.clamp if isinstance(self.clamp, tuple) else (self.clamp, self.clamp)

    @property
    def glossy(self) -> bool:
        return any(getattr(self, slot.constant) is not None for slot in GLOSS_SLOTS)

    @property
    def gloss_factors(self) -> torch.Tensor:
        """(3,): the roughness, the metalness, and 1 if the material is `glossy` or else 0."""
        return torch.stack([*map(self.constant, GLOSS_SLOTS), self.color.new_tensor(self.glossy)])

    def constant(self, slot: Slot) -> torch.Tensor:
        """A slot's constant, or its default."""
        value: torch.Tensor | None = getattr(self, slot.constant)
        return self.color.new_tensor(slot.default) if value is None else value

    def filled(self, slot: Slot, value: torch.Tensor | None) -> Self:
        """A copy with a constant or an (H, W, channels) texture in a slot. None drops a texture."""
        changes: dict[str, Any] = {slot.texture: None, "mips": None} if slot.texture else {}
        if value is not None:
            changes[slot.texture if slot.texture and value.ndim == 3 else slot.constant] = value
        return replace(self, **changes)
