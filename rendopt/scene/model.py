"""A function, such as a trained network, that makes one of a scene's parameters from a code."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Model:
    function: Callable[[Tensor], Tensor]
    code: Tensor
    """Its input, which is the parameter ``NAME.code``."""
    drives: str
    """The dotted name of the parameter that its output sets."""

    def __call__(self, code: Tensor) -> Tensor:
        """The output, without a batch of one, and with a picture's channels last."""
        output = self.function(code)
        is_texture = self.drives.endswith(".texture")
        if output.ndim > 1 and len(output) == 1 and (output.ndim == 4 or not is_texture):
            output = output[0]
        if is_texture and output.ndim == 3 and output.shape[0] == 3 != output.shape[2]:
            return output.permute(1, 2, 0)
        flat_vertices = ".vertex_" in self.drives and output.ndim == 1 and len(output) % 3 == 0
        return output.view(-1, 3) if flat_vertices else output
