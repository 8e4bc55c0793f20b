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
from . import packing, passes
from .kernels.frame import Frame
from .kernels.shading import PRESHADED, Surface
from .visibility import Geometry


class Fragments:
    """The n samples that hit a surface, over all views. Their attributes have a row for each.

    Values follow their points of the surface, and `resolve` adds the gradient of how those points
    move across the image. So any shading written in torch gets silhouette gradients.
    """

    def __init__(self, scene: Scene, viewport: Viewport, geometry: Geometry, frame: Frame) -> None:
        self._scene, self._viewport = scene, viewport
        self._geometry, self._frame = geometry, frame
        self._list = passes.list_fragments(frame)

    def __len__(self) -> int:
        return len(self._list.columns)

    @cached_property
    def albedo(self) -> Tensor:
        """The (n, 3) base colour in linear light, from materials, vertex colours and textures."""
        return self._evaluate(packing.albedo_surface(self._scene))

    @cached_property
    def normal(self) -> Tensor:
        """The (n, 3) unit shading normals in world space, of the side that is seen."""
        return self._evaluate(packing.normal_surface(self._scene))

    @cached_property
    def position(self) -> Tensor:
        """The (n, 3) positions in world space."""
        return self.interpolate(self._geometry.world_vertices)

    @cached_property
    def view(self) -> Tensor:
        """The int64 (n,) index of each sample's view among those that were rendered."""
        counts = self._list.starts[:: self._frame.height].diff()
        return torch.repeat_interleave(counts, output_size=len(self))

    @property
    def columns(self) -> Tensor:
        """The int64 (n,) column of each sample in its view, counted in samples from the left."""
        return self._list.columns.long()  # type: ignore[no-any-return]

    @property
    def rows(self) -> Tensor:
        """The int64 (n,) row of each sample in its view, counted in samples from the top."""
        return self._list.rows.long()  # type: ignore[no-any-return]

    @cached_property
    def to_eye(self) -> Tensor:
        """The (n, 3) vectors towards the camera in world space. They are not normalised."""
        eyes = self._viewport.eyes
        eyes = eyes if len(eyes) == 1 else eyes.T.index_select(1, self.view).T
        return self._viewport.towards(eyes, self.position).expand(len(self), 3)

    def interpolate(self, values: Tensor, faces: Tensor | None = None) -> Tensor:
        """Interpolate any attribute across the faces with correct perspective, to (n, channels).

        Args:
            values: (rows, channels). By default, a row for each vertex of each object in turn.
            faces: (F, 3) rows of `values`, for all the objects' faces in turn.
        """
        frame = self._frame
        if values.ndim != 2 or (faces is None and len(values) != frame.vertex_count):
            expected = f"({frame.vertex_count}, channels)"
            raise InputError(f"values must have shape {expected}, not {tuple(values.shape)}")
        shape, count = tuple(frame.faces.shape), len(values)
        if faces is not None and (faces.shape != shape or faces.min() < 0 or faces.max() >= count):
            raise InputError(f"faces must be {shape} indices below {count}")
        rows = frame.faces if faces is None else faces.to(frame.faces).contiguous()
        groups = _in_threes(values.to(frame.vertices))
        parts = [self._evaluate(packing.attribute_surface(g.contiguous(), rows)) for g in groups]
        return _join_channels(parts, values.shape[1])

    def lit(self) -> Tensor:
        """The (n, 3) colour in linear light under the scene's lights, as `shading: lit` gives."""
        gloss = None
        gloss_factors = packing.gloss_factors(self._scene)
        if gloss_factors is not None:
            if len(gloss_factors) > 1:
                rows = self._frame.face_materials[:, None].expand(-1, 3)
                gloss_factors = self.interpolate(gloss_factors, rows)
            gloss = Gloss(self.to_eye, *gloss_factors.split(1, dim=1))
        lights = self._scene.current_lights()
        # Each pass over the samples takes time, so those that no light needs are skipped.
        reads = {name for light in lights for name in light.reads}
        normal = self.normal if "normal" in reads else self.albedo
        position = self.position if "position" in reads else normal
        return illuminate(lights, self.albedo, normal, position, gloss)

    def resolve(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Average (n, channels) values into pixels.

        Returns the premultiplied (views, H, W, channels) image and the (views, H, W) coverage.
        """
        if values.ndim != 2 or len(values) != len(self):
            expected = f"({len(self)}, channels)"
            raise InputError(f"values must have shape {expected}, not {tuple(values.shape)}")
        blank = packing.empty_surface(values.device, PRESHADED)
        surfaces = [blank._replace(values=v.T.contiguous()) for v in _in_threes(values.float())]
        shaded = [passes.shade(self._geometry, self._frame, s, self._list) for s in surfaces]
        images, masks = zip(*shaded, strict=True)
        resample = self._viewport.resample
        return resample(_join_channels(images, values.shape[1])), resample(masks[0])

    def _evaluate(self, surface: Surface) -> Tensor:
        # Each channel is contiguous in memory, which is the layout that torch computes fastest on.
        return passes.interpolate(self._frame, surface, self._list).T


def _in_threes(values: Tensor) -> tuple[Tensor, ...]:
    """Split (n, channels) into zero-padded (n, 3) groups, since kernels take three channels."""
    channels = values.shape[1]
    return (values,) if channels == 3 else pad(values, (0, -channels % 3)).split(3, dim=1)


def _join_channels(groups: Sequence[Tensor], channels: int) -> Tensor:
    """Undo `_in_threes`, along the last axis."""
    return groups[0] if channels == 3 else torch.cat(list(groups), dim=-1)[..., :channels]
