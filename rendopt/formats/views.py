"""A camera and the files that it took, whichever format they were listed in."""

from dataclasses import dataclass, field
from pathlib import Path

from ..scene.camera import Camera


@dataclass(frozen=True)
class View:
    camera: Camera
    name: str = ""
    image: Path | None = None
    mask: Path | None = None
    depth: Path | None = None
    normal: Path | None = None
    depth_scale: float = 1.0
    """Scene units for one unit in the depth file."""
    masks: dict[str, Path] = field(default_factory=dict)
    """The visible part of each object, by its name."""
    upright: bool = True
    """Whether the camera describes its pictures after their EXIF tag has turned them."""
    frame: int | None = None
    """Views with the same number show the same moment. Without numbers, all do."""
    bop_ids: tuple[int, int] | None = None
    """The scene's and the image's number, for a view from a BOP scene."""

    @property
    def files(self) -> list[Path]:
        own = (self.image, self.mask, self.depth, self.normal, *self.masks.values())
        return [path for path in own if path is not None]
