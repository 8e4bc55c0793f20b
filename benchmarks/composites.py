"""Synthetic photographs for `benchmarks.defaults`, composited from layers that real redner renders.

The object, an occluder and a cluttered room are rendered once each. Every photograph then puts them
together anew, with a background, a hidden share, an exposure and sensor noise of its own.
"""

import imageio.v3 as iio
import numpy as np
import torch
from scipy.spatial.transform import Rotation

import rendopt
from rendopt import Camera, Light, Material, RenderSettings, Scene, SceneObject

from .photos import diameter, floats, pattern, prop, wall

WIDTH, HEIGHT, VIEWS = 224, 168, 8
BACKGROUNDS = ("black", "white", "clutter")
SUN = {"type": "directional", "direction": [0.5, -0.7, 0.5], "intensity": [1.9, 1.7, 1.4]}
SKY = {"type": "ambient", "intensity": [0.25, 0.27, 0.32]}
"""The lights of the layers for fits of colour or light, which are told of them."""
PAINT = [0.75, 0.35, 0.2]
"""The object's colour in the layers for fits of `color`."""


def placement(mesh):
    """The config keys that centre a mesh and give it a diameter of 1."""
    scale = 1 / diameter(mesh)
    return {"scale": scale, "translation": (-scale * mesh.bounds.mean(0)).tolist()}


def cameras():
    """Views from all round, 2.3 to 2.9 diameters away, none of which is aimed at the centre."""
    random, views = np.random.default_rng(0), []
    for index in range(VIEWS):
        azimuth, elevation = 2.4 * index + 0.5, random.uniform(-0.6, 0.7)
        level = np.cos(elevation)
        outward = np.array([level * np.sin(azimuth), np.sin(elevation), level * np.cos(azimuth)])
        position, aim = random.uniform(2.3, 2.9) * outward, random.uniform(-0.15, 0.15, 3)
        views.append(Camera.looking(position.tolist(), aim.tolist(), width=WIDTH, height=HEIGHT))
    return views


def rendered(objects, views, shading, lights, samples=16):
    return rendopt.render(
        Scene(objects, views, RenderSettings("redner", shading, samples), lights=lights)
    )


def unknown_lights(random, towards):
    """A lamp and a sky of random colours."""
    lamp = 3 * (towards / np.linalg.norm(towards) + 0.7 * random.normal(size=3))
    power = floats(0.9 * (lamp @ lamp) * random.uniform(0.6, 1, 3))
    return {
        "lamp": Light("area", power, floats(lamp), floats(-lamp), size=1.5),
        "sky": Light("ambient", floats(0.35 * random.uniform(0.6, 1, 3))),
    }


@torch.no_grad()
def object_layers(mesh, seed):
    """By name, (views, H, W, ...) layers of a mesh. Colours are premultiplied by `alpha`."""
    keys, views, random = placement(mesh), cameras(), np.random.default_rng(seed)

    def alone(mesh):
        return {"it": SceneObject(mesh, floats(keys["translation"]), scale=floats(keys["scale"]))}

    known = {
        name: Light(light["type"], **{k: floats(v) for k, v in light.items() if k != "type"})
        for name, light in (("sun", SUN), ("sky", SKY))
    }
    lit = rendered(alone(mesh), views, "lit", known)
    painted = rendered(alone(mesh.with_material(Material(floats(PAINT)))), views, "lit", known)
    traced = [
        rendered(alone(mesh), [view], "pathtraced", unknown_lights(random, -view.R[2].numpy()), 24)
        for view in views
    ]
    layers = {"lit": lit.color, "painted": painted.color, "alpha": lit.mask}
    # The lamp may be in view, and is no part of the object.
    layers["traced"] = torch.cat([image.color for image in traced]) * (lit.mask > 0)[..., None]
    layers["depth"] = rendered(alone(mesh), views, "albedo", {}, samples=1).depth
    return {name: layer.numpy() for name, layer in layers.items()}


@torch.no_grad()
def prop_layers(count=8):
    """Cluttered rooms that start half a diameter behind the object, and props in front of it."""
    random = np.random.default_rng(1)
    view = [Camera(cameras()[0].K, torch.eye(3), torch.zeros(3), WIDTH, HEIGHT)]
    layers = {}
    for _ in range(count):
        room = {"wall": wall(1.0, Material(texture=pattern(random)))}
        for index in range(14):
            room[f"{index}"] = prop(random, random.uniform([-1.7, -1.3, 3.9], [1.7, 1.3, 4.5]), 0.3)
        lights = {
            "sun": Light("directional", floats([2, 2, 2]), floats(random.normal([0, 0, 1], 0.5))),
            "sky": Light("ambient", floats([0.3, 0.3, 0.3])),
        }
        for name, objects in (("room", room), ("prop", {"it": prop(random, [0, 0, 1.5], 0.2)})):
            image = rendered(objects, view, "lit", lights)
            depth = rendered(objects, view, "albedo", {}, samples=1).depth
            for kind, layer in (("color", image.color), ("alpha", image.mask), ("depth", depth)):
                layers.setdefault(f"{name}_{kind}", []).append(layer[0].numpy())
    return {name: np.stack(images) for name, images in layers.items()}


def cached(path, make, *arguments):
    if not path.exists():
        np.savez(path, **make(*arguments))
    return dict(np.load(path))


def _shifted(image, down, across):
    padding = [(HEIGHT, HEIGHT), (WIDTH, WIDTH)] + [(0, 0)] * (image.ndim - 2)
    top, left = HEIGHT - down, WIDTH - across
    return np.pad(image, padding)[top : top + HEIGHT, left : left + WIDTH]


def occluder(props, alpha, hidden, random):
    """The colour, alpha and depth of a prop that is moved in until it hides a share of `alpha`."""
    index, angle = random.integers(len(props["prop_alpha"])), random.uniform(0, 2 * np.pi)
    centre = np.argwhere(alpha > 0.5).mean(0) - [HEIGHT / 2, WIDTH / 2]
    for distance in range(120, -1, -2):
        shift = (centre + distance * np.array([np.sin(angle), np.cos(angle)])).round().astype(int)
        if (_shifted(props["prop_alpha"][index], *shift) * alpha).sum() >= hidden * alpha.sum():
            break
    return [_shifted(props[f"prop_{kind}"][index], *shift) for kind in ("color", "alpha", "depth")]


def photograph(stem, layers, props, view, layer, background, hidden, exposure, random):
    """Write one view's image, mask and depth, and return their paths by config key."""
    color, alpha, depth = (layers[name][view] for name in (layer, "alpha", "depth"))
    room = random.integers(len(props["room_color"]))
    behind = {"black": 0.0, "white": 1 / exposure}.get(background, props["room_color"][room])
    # A plain backdrop is either a wall, or too far away to be measured.
    far = props["room_depth"][room] if background == "clutter" else random.choice([0.0, 4.5])
    image, mask = color + (1 - alpha[..., None]) * behind, depth > 0
    depth = np.where(mask, depth, far)
    if hidden:
        front_color, front_alpha, front_depth = occluder(props, alpha, hidden, random)
        image = front_color + (1 - front_alpha[..., None]) * image
        mask, depth = mask & (front_depth == 0), np.where(front_depth > 0, front_depth, depth)
    image = image * exposure
    image = image + random.normal(size=image.shape) * np.sqrt(2e-6 + 3e-4 * image.clip(0))
    depth = (depth + random.normal(0, 0.003, depth.shape)) * (depth > 0)
    depth[random.random(depth.shape) < 0.03] = 0
    files = {"image": f"{stem}.png", "mask": f"{stem}-mask.png", "depth": f"{stem}-depth.npy"}
    rendopt.save_image(files["image"], floats(image))
    iio.imwrite(files["mask"], mask.astype(np.uint8) * 255)
    np.save(files["depth"], depth.astype(np.float32))
    return files


def random_rotation(random, degrees):
    """The matrix of a rotation by just so many degrees, about a random axis."""
    return Rotation.from_rotvec(degrees * direction(random), degrees=True).as_matrix()


def direction(random):
    vector = random.normal(size=3)
    return vector / np.linalg.norm(vector)
