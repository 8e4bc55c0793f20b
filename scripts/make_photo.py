"""Path-traces the photo and mask of scenes/photo.yaml. Needs `rendopt setup redner`."""

from pathlib import Path

import imageio.v3 as iio

import rendopt
from rendopt.formats.images import to_bytes, to_srgb

SCENES = Path(__file__).parents[1] / "scenes"
TRUTH = {"rotation": [-150, 35, 8], "translation": [35, 50, 560]}


def prop(shape, color, rotation, scale, translation):
    placed = {"rotation": rotation, "scale": scale, "translation": translation}
    return {"shape": shape, "color": color, **placed}


objects = {
    "teapot": {"mesh": SCENES / "teapot" / "teapot.obj", **TRUTH},
    "table": prop("plane", [0.5, 0.4, 0.3], [-60, 0, 0], 1500, [0, 50, 700]),
    "crate": prop("box", [0.1, 0.3, 0.5], [30, 25, 0], 60, [-150, -70, 680]),
    "brick": prop("box", [0.6, 0.15, 0.05], [30, -20, 5], [70, 30, 40], [190, -90, 720]),
    "ball": prop("sphere", [0.7, 0.6, 0.05], [0, 0, 0], 38, [-15, 62, 440]),
}
lamp = {"position": [500, -600, 100], "direction": [-5, 6, 5], "size": 350}
lights = {
    "lamp": {"type": "area", "intensity": [19, 15, 10], **lamp},
    "sky": {"type": "ambient", "intensity": [0.2, 0.25, 0.35]},
}
views = [{"camera": {"K": [700, 0, 319.5, 0, 700, 239.5, 0, 0, 1], "width": 640, "height": 480}}]

if __name__ == "__main__":
    traced = {"renderer": "redner", "shading": "pathtraced", "samples": 64, "device": "cpu"}
    scene = rendopt.load_scene(
        {"objects": objects, "lights": lights, "views": views}, render=traced
    )
    (SCENES / "photo").mkdir(exist_ok=True)
    color = to_bytes(to_srgb(rendopt.render(scene).color[0]))
    iio.imwrite(SCENES / "photo" / "photo.jpg", color, quality=88)
    painted = {
        name: instance | {"color": [float(name == "teapot")] * 3}
        for name, instance in objects.items()
    }
    scene = rendopt.load_scene({"objects": painted, "views": views}, "render.samples=1")
    iio.imwrite(SCENES / "photo" / "mask.png", to_bytes(rendopt.render(scene).color[0, ..., 0]))
