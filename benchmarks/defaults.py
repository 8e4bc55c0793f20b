"""How often a fit with default settings is right on photos, and whether its status is true.

    python -m benchmarks.defaults MESH[,TEXTURE] ... [--layers DIR] [--only WORD ...]

Each mesh is fitted with every set of parameters and every choice of image, mask and depth that can
determine it. Backgrounds take turns, two photos in three are 10 to 25% hidden, and the exposure is
from 0.6 to 1.6 unless the fit is about colour or light. The pictures come from real redner, so this
needs `rendopt setup redner`. No fit is given the truth that it is scored on.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
import warnings
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import rendopt
from rendopt.geometry.distance import surface_distance

from . import composites
from .composites import PAINT, SKY, SUN, direction, random_rotation
from .fits import bend

CUES = [cues for n in (1, 2, 3) for cues in itertools.combinations(("image", "mask", "depth"), n)]
SETS = {
    "translation": 1,
    "rotation": 1,
    "scale": 1,
    "pose": 1,
    "cameras.pose": 2,
    "cameras.focal": 1,
    "vertex_translation": 6,
    "color": 1,
    "vertex_colors": 6,
    "light": 2,
    "translation+rotation": 2,
    "pose+scale": 3,
    "translation+color": 2,
    "pose+light": 2,
}
"""The parameters that are fitted together, and the number of views that they are given."""
SHIFT, DEGREES, FACTOR = 0.15, 15, 1.15
"""How far off a start is: in diameters, as an angle, and as a factor on a scale."""
TOLERANCES = {"vertices": 0.02, "surface": 0.006, "color": 0.05, "degrees": 5, "intensity": 0.1}
"""A fit is right within these. They are for the mean vertex distance and the RMS surface distance
in diameters, a colour's largest or mean error, and a light's direction and relative strength."""
FAR = 3
"""A fit is far off beyond this many tolerances."""


class Case(NamedTuple):
    mesh: str
    fitted: str
    cues: tuple[str, ...]
    background: str
    hidden: float

    def __str__(self):
        mesh, cues = Path(self.mesh.partition(",")[0]).stem, "+".join(self.cues)
        return f"{mesh} [{self.fitted}] <{cues}> {self.background} {self.hidden:.0%} hidden"


def cases(meshes, repeats):
    for mesh, _ in itertools.product(meshes, range(repeats)):
        yield from cases_of(mesh, np.random.default_rng([zlib.crc32(Path(mesh).name.encode()), _]))


def cases_of(mesh, random):
    for fitted in SETS:
        backgrounds = itertools.cycle(random.permutation(composites.BACKGROUNDS).tolist())
        for cues in CUES:
            if "image" in cues or not ("color" in fitted or "light" in fitted):
                hidden = random.uniform(0.1, 0.25) if random.random() < 2 / 3 else 0.0
                yield Case(mesh, fitted, cues, next(backgrounds), hidden)


@cache
def loaded(argument, store):
    """A mesh's config keys, the mesh, its layers and those of the props."""
    keys = dict(zip(("mesh", "texture"), argument.split(","), strict=False))
    mesh = rendopt.load_scene({"objects": {"it": keys}}).objects["it"].mesh
    stem = Path(keys["mesh"]).stem
    seed = zlib.crc32(stem.encode())
    layers = composites.cached(store / f"{stem}.npz", composites.object_layers, mesh, seed)
    props = composites.cached(store / "props.npz", composites.prop_layers)
    return keys | composites.placement(mesh), mesh, layers, props


def configured(case, store, scratch):
    """A case's config, which holds only its start, and the true scene."""
    keys, mesh, layers, props = loaded(case.mesh, store)
    random, kinds = np.random.default_rng(zlib.crc32(str(case).encode())), case.fitted.split("+")
    layer = "traced" if not {"vertex_colors", "light"} & {*kinds} else "lit"
    layer = "painted" if "color" in kinds else layer
    exposure = np.exp(random.uniform(-0.5, 0.5)) if layer == "traced" else 1.0
    views, cameras = [], composites.cameras()
    for view in random.permutation(composites.VIEWS)[: SETS[case.fitted]]:
        shot = layer, case.background, case.hidden, exposure, random
        files = composites.photograph(scratch / str(view), layers, props, view, *shot)
        camera = {key: getattr(cameras[view], key).numpy() for key in "KRt"}
        views.append({"camera": camera} | {cue: files[cue] for cue in case.cues})
    source = {"objects": {"it": dict(keys)}, "views": views, "render": {"device": "cpu"}}
    if layer != "traced":
        source["lights"] = {"sun": dict(SUN), "sky": SKY}
        source["render"]["shading"] = "lit"
    if "color" in kinds:
        source["objects"]["it"] |= {"texture": None, "color": PAINT}
    truth = rendopt.load_scene(source)
    source["parameters"] = {}
    for kind in kinds:
        disturb(source, kind, mesh, random)
    return source, truth


def disturb(source, kind, mesh, random):
    """Move one thing in a config away from the truth, and fit it."""
    it, parameters = source["objects"]["it"], source["parameters"]
    factor = FACTOR ** random.choice([-1, 1])
    if kind in ("rotation", "pose"):
        it["rotation"] = random_rotation(random, DEGREES)
    if kind in ("translation", "pose"):
        it["translation"] = it["translation"] + SHIFT * direction(random)
    if kind == "scale":
        it["scale"] *= factor
    if kind == "color":
        it["color"] = [0.5, 0.5, 0.5]
    for camera in (view["camera"] for view in source["views"]):
        if kind == "cameras.pose":
            camera["R"] = camera["R"] @ random_rotation(random, DEGREES)
            camera["t"] = camera["t"] + SHIFT * direction(random)
        if kind == "cameras.focal":
            camera["K"] = camera["K"] * [[factor, 1, 1], [1, factor, 1], [1, 1, 1]]
    if kind == "light":
        sun = source["lights"]["sun"]
        sun |= {"direction": random_rotation(random, 30) @ sun["direction"], "intensity": 1.0}
        parameters |= {"sun.direction": {}, "sun.intensity": {}}
    else:
        init = {"vertex_translation": bend(mesh.vertices), "vertex_colors": 0.5}.get(kind)
        parameters[kind if "." in kind else f"it.{kind}"] = {"init": init}


@torch.no_grad()
def error(case, scene, truth):
    """The largest error of a fitted scene, in tolerances."""
    errors = {}
    found, true = scene.vertices("it").double(), truth.vertices("it").double()
    faces = truth.objects["it"].mesh.faces.numpy()

    def surface_error(*pair):
        return surface_distance(*((vertices.float().numpy(), faces) for vertices in pair))["rms"]

    if case.fitted == "vertex_translation":
        errors["surface"] = surface_error(found, true)
    else:
        seen = [
            vertices @ poses[:, :3, :3].mT + poses[:, None, :3, 3]
            for vertices, poses in ((found, scene["cameras.pose"]), (true, truth["cameras.pose"]))
        ]
        errors["vertices"] = (seen[0] - seen[1]).norm(dim=2).mean(1).max()
        if "image" not in case.cues and errors["vertices"] > TOLERANCES["vertices"]:
            # Masks and depth show only the surface, so they cannot tell a bottle's spin.
            surface = max(map(surface_error, *seen)) / TOLERANCES["surface"]
            errors["vertices"] = min(errors["vertices"], surface * TOLERANCES["vertices"])
        # A wrong focal length counts as the change of distance that would look the same.
        zoom = (scene["cameras.focal"] / truth["cameras.focal"] - 1).abs()
        errors["vertices"] += (zoom * truth["cameras.pose"][:, 2, 3]).max()
    if "color" in case.fitted.split("+"):
        errors["color"] = (scene["it.color"] - truth["it.color"]).abs().max()
    if case.fitted == "vertex_colors":
        images = [rendopt.render(each) for each in (scene, truth)]
        errors["color"] = (images[0].color - images[1].color)[images[1].mask == 1].abs().mean()
    if "light" in case.fitted:
        cosine = torch.cosine_similarity(scene["sun.direction"], truth["sun.direction"], 0)
        errors["degrees"] = cosine.clamp_max(1).acos().rad2deg()
        errors["intensity"] = (scene["sun.intensity"] / truth["sun.intensity"] - 1).abs().max()
    return max(float(value) / TOLERANCES[name] for name, value in errors.items())


def run(case, store):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        source, truth = configured(case, store, Path(scratch))
        start = time.perf_counter()
        result = rendopt.fit(source, out=False, progress=False)
        seconds = time.perf_counter() - start
    return error(case, result.scene, truth), result.status, result.message, seconds


def report(rows):
    groups = defaultdict(list)
    for case, (off, status, _, seconds) in rows:
        success = status in ("converged", "finished")
        row = off <= 1, off > FAR and success, off <= 1 and not success, seconds
        hiding = "partly hidden" if case.hidden else "not hidden"
        for order, name in enumerate((case.fitted, "+".join(case.cues), case.background, hiding)):
            groups[order, name].append(row)
        groups[4, "all"].append(row)
    print(
        f"{'':<22}{'fits':>6}{'right':>8}{'false success':>15}{'false failure':>15}{'seconds':>9}"
    )
    for (_, name), group in sorted(groups.items(), key=lambda item: item[0][0]):
        right, lies, alarms, seconds = np.array(group).T
        counts = f"{lies.sum():>15.0f}{alarms.sum():>15.0f}{np.median(seconds):>9.1f}"
        print(f"{name:<22}{len(group):>6}{right.mean():>8.1%}{counts}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="+")
    parser.add_argument("--layers", type=Path, help="keeps redner's renders for the next run")
    parser.add_argument("--only", nargs="+", default=[], help="words that a case's name must hold")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        store = options.layers or Path(temporary)
        store.mkdir(parents=True, exist_ok=True)
        for argument in options.meshes:
            loaded(argument, store)
        chosen = cases(options.meshes, options.repeats)
        chosen = [case for case in chosen if all(word in str(case) for word in options.only)]
        rows = []
        with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
            results = pool.map(run, chosen, itertools.repeat(store))
            for case, result in zip(chosen, results, strict=True):
                rows.append((case, result))
                if result[0] > 1 or result[1] not in ("converged", "finished"):
                    print(
                        f"{case}: {result[0]:.2f} tolerances, {result[1]} {result[2]}", flush=True
                    )
        report(rows)
