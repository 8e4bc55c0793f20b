"""A function, such as a trained network, that makes one of a scene's parameters from a code."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from .specs import ParameterSpec


@dataclass(frozen=True, eq=False)
class Model:
    """Sets the parameter `drives` to ``function(code)`` at every render."""

    function: Callable[[Tensor], Tensor]
    code: Tensor
    """The default of its input, which is the parameter ``NAME.code``."""
    drives: str
    """The dotted name of the parameter that its output sets."""

    def __call__(self, code: Tensor, driven: ParameterSpec) -> Tensor:
        """The output, in the layout of the driven parameter rather than a network's.

        A batch of one is dropped, an image gets its channels last, and flat vertices get rows.
        """
        output = self.function(code)
        is_image = driven.domain == "texel"
        if output.ndim > 1 and len(output) == 1 and (output.ndim == 4 or not is_image):
            output = output[0]
        if is_image and output.ndim == 3 and output.shape[0] == 3 != output.shape[2]:
            return output.permute(1, 2, 0)
        flat_vertices = driven.domain == "vertex" and output.ndim == 1 and len(output) % 3 == 0
        return output.view(-1, 3) if flat_vertices else output
