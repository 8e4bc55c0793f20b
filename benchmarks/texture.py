"""A texture fitted from grey and 16 views at 256x256, scored on views that the fit did not see.

python -m benchmarks.texture MESH TEXTURE
"""

import sys

import rendopt
from rendopt.formats.images import to_srgb

FITTED = {"orbit": 16, "width": 256, "height": 256, "elevation": [35, -35, 10, -10]}
HELD_OUT = {"orbit": 7, "elevation": [25, -20, 50, 0, -50]}


def main(mesh: str, texture: str) -> None:
    source = {"objects": {"a": {"mesh": mesh, "texture": texture}}}
    result = rendopt.fit(
        source, views=FITTED, parameters={"a.texture": {"init": 0.5}}, out=False, progress=False
    )
    print(f"{result.steps} steps in {result.seconds:.0f} s")
    for side in (256, 768):
        scene = rendopt.load_scene(source, views=HELD_OUT | {"width": side, "height": side})
        truth = rendopt.render(scene)
        scene["a.texture"] = result.parameters["a.texture"]
        error = (to_srgb(rendopt.render(scene).color) - to_srgb(truth.color))[truth.mask > 0]
        print(f"{side} px: {-10 * error.square().mean().log10():.1f} dB in sRGB, on covered pixels")


if __name__ == "__main__":
    main(*sys.argv[1:])
