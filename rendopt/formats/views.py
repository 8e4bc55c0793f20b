"""A calibrated camera and its image files, whichever format listed them."""

from dataclasses import dataclass, field
from pathlib import Path

from ..scene.camera import Camera


@dataclass(frozen=True)
class View:
    """One view of a camera set. Every file is optional, and has the size of the camera's image."""

    camera: Camera
    name: str = ""
    image: Path | None = None
    mask: Path | None = None
    depth: Path | None = None
    normal: Path | None = None
    depth_scale: float = 1.0
    """The length, in scene units, of one unit in the depth file."""
    masks: dict[str, Path] = field(default_factory=dict)
    """The mask of the visible part of each object, by the object's name."""
    upright: bool = True
    """Whether the camera describes the images after EXIF orientation is applied, or as stored."""
    frame: int | None = None
    """The time step. Views with the same number, or all without one, show the same moment."""
    bop_ids: tuple[int, int] | None = None
    """The scene id and the image id, for a view from a BOP scene."""
    ignore: Path | None = None
    """An image that is white where the view's pixels say nothing."""
    usable: Path | None = None
    """The opposite, as COLMAP and nerfstudio have it: black where the pixels say nothing."""
    missing_image: Path | None = None
    """The photo that the view's set names, if none of that set's photos were found."""

    @property
    def files(self) -> list[Path]:
        """The paths of the view's targets: its image, masks and maps."""
        paths = (self.image, self.mask, self.depth, self.normal, *self.masks.values())
        return [path for path in paths if path is not None]
