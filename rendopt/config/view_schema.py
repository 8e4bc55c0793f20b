"""The typed schema of a file's `views`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from . import fields
from .fields import AtLeastOne, Count, File, Positive, Section, Side, Vector, key

SIZE = "By default, that of the view's files"
MASK_KIND = (
    "What the masks are: `outline` if white is the objects, or `ignore` if black only marks pixels "
    "to leave out. By default, what they plainly are"
)


class MatrixCamera(Section):
    """A camera in OpenCV's terms."""

    K: fields.Matrix = key(..., "Intrinsics in pixels. A matrix is three rows, or nine numbers")
    R: fields.Matrix = key(
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]], "Rotation from the world to the camera"
    )
    t: Vector = key([0, 0, 0], "Translation from the world to the camera")
    distortion: fields.Distortion | None = key(
        None, "OpenCV's k1, k2, p1, p2, k3, k4, k5, k6, or the first few"
    )
    fisheye: bool = key(False, "Use OpenCV's fisheye model, whose `distortion` is k1 to k4")
    orthographic: bool = key(False, "K then takes x and y to pixels without dividing by z")
    width: Side | None = key(None, SIZE)
    height: Side | None = key(None, SIZE)


class LookAtCamera(Section):
    """A camera that is placed and aimed."""

    position: Vector = key(..., "In the world")
    look_at: Vector = key([0, 0, 0], "The point in the middle of the picture")
    up: Vector = key([0, 1, 0], "The world's direction that points up in the picture")
    fov: fields.FieldOfView = key(45, "Horizontal, in degrees")
    extent: Positive | None = key(None, "The view's width in scene units, to make it orthographic")
    width: Side | None = key(None, f"{SIZE}, or 512")
    height: Side | None = key(None, f"{SIZE}, or 512")


def _keys_of(value: Any) -> Any:
    return value if isinstance(value, dict) else vars(value) if isinstance(value, Section) else ()


def _camera_kind(value: Any) -> str:
    return "<matrix>" if any(name in _keys_of(value) for name in "KRt") else "<look-at>"


class ViewConfig(Section):
    """One of a list of views. With `*` in its paths, it stands for a view in each frame."""

    camera: Annotated[
        Annotated[MatrixCamera, Tag("<matrix>")] | Annotated[LookAtCamera, Tag("<look-at>")],
        Discriminator(_camera_kind),
    ] = key(..., "With `K`, or with `position`")
    image: fields.Files | None = key(None, "The target colour. Alpha serves as the mask")
    mask: fields.Files | None = key(
        None, "What is seen of the objects. The image outside it is ignored"
    )
    masks: dict[str, fields.Files] | None = key(
        None, "In place of `mask`: one for each object, by name"
    )
    ignore: fields.Files | None = key(None, "White where the view's pixels say nothing")
    depth: fields.Files | None = key(None, "The target depth")
    depth_scale: Positive = key(1.0, "Scene units for one unit in the depth file")
    normal: fields.Files | None = key(None, "The target's world normals")
    keypoints: dict[str, fields.KeypointRows] | None = key(
        None, "By object, rows of `[vertex, x, y]`: a vertex counted from 0, and its pixel"
    )
    frame: Count | None = key(None, "Views with one number show one moment of a sequence")


class OrbitConfig(Section):
    """A ring of cameras round the y axis, from -z on. Each frames the scene and its target."""

    orbit: AtLeastOne = key(1, "The number of views", le=100_000)
    width: Side = key(512, "In pixels")
    height: Side = key(512, "In pixels")
    fov: fields.FieldOfView = key(45, "Horizontal, in degrees")
    orthographic: bool = key(False, "Whether the cameras are orthographic")
    elevation: Annotated[
        list[Annotated[float, Field(gt=-90, lt=90)]],
        Field(min_length=1),
        BeforeValidator(
            lambda value: value if isinstance(value, list) else [value],
            json_schema_input_type=float | list[float],
        ),
    ] = key([20, -20], "Degrees above the ring. The views take the values in turn")


class ColmapViews(Section):
    """The cameras and pictures of a COLMAP model."""

    colmap: fields.Folder = key(..., "The project, its `sparse` folder, or one model")
    images: fields.Folder | None = key(
        None, "Where the pictures are, if not in the project's `images`"
    )
    masks: fields.Folder | None = key(
        None, "Where their masks are, if not in the project's `masks`"
    )
    mask_kind: Literal["outline", "ignore"] | None = key(None, MASK_KIND)


class TransformsViews(Section):
    """The cameras and pictures of a NeRF or nerfstudio data set."""

    transforms: File = key(..., "Its `transforms.json`")
    mask_kind: Literal["outline", "ignore"] | None = key(None, MASK_KIND)


class BopViews(Section):
    """The images of a BOP scene."""

    bop: fields.Folder = key(..., "The folder that holds `scene_camera.json`")
    ids: Annotated[list[Count], Field(min_length=1)] | None = key(
        None, "The images to take. By default, all"
    )


VIEW_SETS = ("colmap", "transforms", "bop")


def _views_kind(value: Any) -> str:
    if isinstance(value, list):
        return "<list>"
    return next((f"<{name}>" for name in VIEW_SETS if name in _keys_of(value)), "<orbit>")


Views = Annotated[
    Annotated[list[ViewConfig], Field(min_length=1), Tag("<list>")]
    | Annotated[OrbitConfig, Tag("<orbit>")]
    | Annotated[ColmapViews, Tag("<colmap>")]
    | Annotated[TransformsViews, Tag("<transforms>")]
    | Annotated[BopViews, Tag("<bop>")],
    Discriminator(_views_kind),
]


class BackgroundConfig(Section):
    """Makes masks for photographs that have none, from a plain background."""

    threshold: Annotated[float, Field(gt=0, lt=1)] = key(
        0.1, "How far a pixel of the object differs from the border's colour, in sRGB from 0 to 1"
    )
    closing: Count = key(
        0, "Gaps up to twice this many pixels wide, such as dark creases, are filled"
    )
