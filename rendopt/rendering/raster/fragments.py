"""The covered samples of a render as flat tensors, for shading in torch."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...errors import InputError
from ...scene.scene import Scene
from ..lighting import Gloss, illuminate
from ..viewport import Viewport
from .kernels.shading import GIVEN, NORMAL, Surface
from .packing import Packer, attribute, bare
from .passes import list_samples, paint, shade
from .visible import Visibility


class Fragments:
    """The n samples that hit a surface, over all views. Every value is an (n, channels) tensor.

    Values follow their points of the surface, and `resolve` adds the gradient of how those points
    move across the image. So any shading written in torch gets silhouette gradients.
    """

    def __init__(self, scene: Scene, viewport: Viewport, seen: Visibility, packer: Packer) -> None:
        self._scene, self._viewport, self._seen, self._packer = scene, viewport, seen, packer
        self._listing = list_samples(seen.frame)

    def __len__(self) -> int:
        return len(self._listing.columns)

    @cached_property
    def albedo(self) -> Tensor:
        return self._paint(self._packer.albedo(self._scene))

    @cached_property
    def normal(self) -> Tensor:
        """Unit world normals of the side that is seen."""
        return self._paint(self._packer.normals(self._scene, NORMAL))

    @cached_property
    def position(self) -> Tensor:
        """In the world."""
        return self.interpolate(self._seen.geometry.world_vertices)

    @cached_property
    def view(self) -> Tensor:
        """(n,): which of the rendered views each sample is in."""
        counts = self._listing.starts[:: self._seen.frame.height].diff()
        return torch.repeat_interleave(counts, output_size=len(self))

    @property
    def columns(self) -> Tensor:
        """(n,): each sample's place in its view, counted in samples."""
        return self._listing.columns.long()  # type: ignore[no-any-return]

    @property
    def rows(self) -> Tensor:
        return self._listing.rows.long()  # type: ignore[no-any-return]

    @cached_property
    def to_eye(self) -> Tensor:
        """Vectors towards the camera, not normalised."""
        eyes = self._viewport.eyes
        own = eyes if len(eyes) == 1 else eyes.T.index_select(1, self.view).T
        return self._viewport.towards(own, self.position).expand(len(self), 3)

    def interpolate(self, values: Tensor, faces: Tensor | None = None) -> Tensor:
        """Blend any attribute across the faces, with correct perspective.

        Args:
            values: (rows, channels). By default, a row for each vertex of each object in turn.
            faces: (F, 3) rows of `values`, for all the objects' faces in turn.
        """
        frame = self._seen.frame
        if values.ndim != 2 or (faces is None and len(values) != frame.vertex_count):
            expected = f"({frame.vertex_count}, channels)"
            raise InputError(f"values must have shape {expected}, not {tuple(values.shape)}")
        if faces is not None and (
            faces.shape != frame.faces.shape or faces.min() < 0 or faces.max() >= len(values)
        ):
            raise InputError(
                f"faces must be {tuple(frame.faces.shape)} indices below {len(values)}"
            )
        rows = frame.faces if faces is None else faces.to(frame.faces).contiguous()
        groups = _in_threes(values.to(frame.vertices))
        painted = [self._paint(attribute(group.contiguous(), rows)) for group in groups]
        return _joined(painted, values.shape[1])

    def lit(self) -> Tensor:
        """The scene's own `lit` shading."""
        gloss, finishes = None, self._packer.finishes(self._scene)
        if finishes is not None:
            if len(finishes) > 1:
                rows = self._seen.frame.face_materials[:, None].expand(-1, 3)
                finishes = self.interpolate(finishes, rows)
            gloss = Gloss(self.to_eye, *finishes.split(1, dim=1))
        lights = self._scene.lighting()
        # Each pass over the samples takes time, so those that no light needs are skipped.
        types = {light.type for light in lights}
        normal = self.albedo if types == {"ambient"} else self.normal
        position = self.position if types & {"point", "spot"} else normal
        return illuminate(lights, self.albedo, normal, position, gloss)

    def resolve(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Average (n, channels) values into premultiplied (views, H, W, channels), and a mask."""
        if values.ndim != 2 or len(values) != len(self):
            raise InputError(
                f"values must have shape ({len(self)}, channels), not {tuple(values.shape)}"
            )
        given = bare(values.device, GIVEN)
        images, masks = zip(
            *(
                shade(self._seen, given._replace(values=group.T.contiguous()), self._listing)
                for group in _in_threes(values.float())
            ),
            strict=True,
        )
        developed = self._viewport.developed
        return developed(_joined(images, values.shape[1])), developed(masks[0])

    def _paint(self, surface: Surface) -> Tensor:
        # Each channel is contiguous in memory, which is the layout that torch computes fastest on.
        return paint(self._seen, surface, self._listing).T


def _in_threes(values: Tensor) -> tuple[Tensor, ...]:
    """Kernels take three channels at a time."""
    return (
        (values,)
        if values.shape[1] == 3
        else pad(values, (0, -values.shape[1] % 3)).split(3, dim=1)
    )


def _joined(groups: Sequence[Tensor], channels: int) -> Tensor:
    return groups[0] if channels == 3 else torch.cat(list(groups), dim=-1)[..., :channels]
