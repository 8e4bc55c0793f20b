"""Whole optimisation steps beside each peer that is installed, in one run.

    python -m benchmarks.peers [--pose MESH] [--shape MESH] [--textured OBJ] [--device cuda]

Every side projects, renders one sample a pixel, takes the same L2 loss over colour and coverage,
differentiates and steps Adam. The first losses are compared before anything is timed.
"""

import argparse
import math
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import mse_loss

import rendopt
from rendopt.formats.export import write_obj

from . import step as beside_redner
from .rivals import PEERS, Work

TEAPOT = Path(__file__).parents[1] / "scenes" / "teapot" / "teapot.obj"
SHIFT, GREY, SECONDS = 0.05, 0.5, 1.0
FIT, LOOP = "rendopt.fit", "rendopt.render"


@dataclass(frozen=True)
class Case:
    kind: str
    mesh: Path
    views: int
    side: int
    device: str

    def __str__(self):
        return f"{self.kind} {self.views}x{self.side}²"

    @property
    def source(self):
        """Steps are tiny, so that every side does the same work at every one of them."""
        angles = [math.tau * k / self.views for k in range(self.views)]
        size = {"width": self.side, "height": self.side}
        cameras = [{"position": [3 * math.sin(a), 0, -3 * math.cos(a)], **size} for a in angles]
        plain = {"lr": 1e-6, "smoothing": 0}
        parameters = {
            "pose": {"a.translation": {"init": SHIFT, "lr": 1e-6}},
            "shape": {
                "a.vertex_translation": {"init": SHIFT, **plain},
                "a.vertex_colors": {"init": GREY, "lr": 1e-6},
            },
            "texture": {"a.texture": {"init": GREY, **plain}},
        }
        return {
            "objects": {"a": {"mesh": self.mesh}},
            "views": [{"camera": camera} for camera in cameras],
            "render": {"samples": 1, "device": self.device},
            "parameters": parameters[self.kind],
            "losses": {"color": 0.75, "mask": 0.25},
            "coarse_to_fine": False,
            "early_stop": False,
        }


def prepared(path, folder, name, textured=False):
    """The mesh in the unit sphere, coloured by position unless it keeps its texture."""
    mesh = rendopt.load_mesh(path)
    vertices = mesh.vertices - mesh.bounds.mean(0)
    vertices = vertices / vertices.norm(dim=1).max()
    plain = rendopt.Mesh(vertices, mesh.faces, colors=(vertices + 1) / 2)
    write_obj(folder / f"{name}.obj", replace(mesh, vertices=vertices) if textured else plain)
    return folder / f"{name}.obj"


def clock(case):
    if case.device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter()


def through_fit(case):
    """A function that takes some steps, and returns their times and the first loss."""

    def steps(count):
        times = []
        watch = type("Watch", (), {"observe": lambda _: times.append(clock(case))})
        options = {"out": False, "progress": False, "observers": [watch]}
        result = rendopt.fit(case.source, steps=count + 2, **options)
        return np.diff(times)[1:-1], result.first_loss

    return steps


def by_hand(case, name, graph=False):
    scene = rendopt.load_scene(case.source)
    mesh = scene.objects["a"].mesh
    starts = {key: options["init"] for key, options in case.source["parameters"].items()}
    if name == LOOP:
        target = rendopt.render(scene)
        leaves = [scene.leaf(key, start, smoothing=0) for key, start in starts.items()]

        def loss():
            seen = rendopt.render(scene)
            return 0.75 * mse_loss(seen.color, target.color) + 0.25 * mse_loss(
                seen.mask, target.mask
            )
    else:
        work = Work(
            mesh.faces, scene.intrinsics().float(), scene["cameras.pose"].float(), case.side
        )
        albedo = mesh.colors
        if case.kind == "texture":
            work, albedo = replace(work, uvs=mesh.uvs, uv_faces=mesh.uv_faces), mesh.textures[0]
        image = PEERS[name](work)
        with torch.no_grad():
            target = image(mesh.vertices, albedo)
        leaves = [rendopt.leaf(start, like=scene[key]) for key, start in starts.items()]

        def loss():
            moved = mesh.vertices if case.kind == "texture" else mesh.vertices + leaves[0]
            return mse_loss(image(moved, albedo if case.kind == "pose" else leaves[-1]), target)

    optimizer = torch.optim.Adam(leaves, lr=1e-6, fused=True, capturable=graph)

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    first = loss().item()
    step = captured(step) if graph else step

    def steps(count):
        times = [clock(case)]
        for _ in range(count + 1):
            step()
            times.append(clock(case))
        return np.diff(times)[1:], first

    return steps


def captured(step):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def sides(case):
    found = {FIT: through_fit(case), LOOP: by_hand(case, LOOP)}
    for name in PEERS:
        if (name, case.device) == ("nvdiffrast", "cpu"):
            continue
        if case.kind == "texture" and name != "nvdiffrast":
            continue
        capturable = case.device != "cpu" and name != "Mitsuba"
        for graph in (False, True) if capturable else (False,):
            label = f"{name} in a graph" if graph else name
            try:
                found[label] = by_hand(case, name, graph)
            except (ImportError, RuntimeError) as error:
                print(f"  {label} is absent: {str(error).splitlines()[0]}")
    return found


def floor(case):
    """Milliseconds to read the target, the mesh and Adam's state once, at the speed of a copy."""
    scene = rendopt.load_scene(case.source)
    mesh = scene.objects["a"].mesh
    numbers = 4 * case.views * case.side**2 + 6 * len(mesh.vertices) + 3 * len(mesh.faces)
    numbers += 7 * sum(scene[name].numel() for name in case.source["parameters"])
    source, times = torch.ones(1 << 26, device=scene.device), []
    target = source.clone()
    for _ in range(5):
        start = clock(case)
        target.copy_(source)
        times.append(clock(case) - start)
    return 1e3 * min(times) * numbers / (2 * len(source))


def compare(case):
    """The sides take turns, so that a machine that drifts treats them alike."""
    print(f"{case}, with a memory-traffic floor of {floor(case):.2f} ms")
    runs, times, losses, counts = sides(case), {}, {}, {}
    for name, steps in runs.items():
        warm, losses[name] = steps(2)
        counts[name] = max(1, round(SECONDS / warm.min()))
        # Mitsuba jitters its samples, which adds to an L2 loss.
        if abs(losses[name] / losses[FIT] - 1) > (0.15 if name == "Mitsuba" else 0.01):
            raise SystemExit(f"{name} has the loss {losses[name]}, and rendopt {losses[FIT]}")
    for _ in range(4):
        for name, steps in runs.items():
            times.setdefault(name, []).extend(steps(counts[name])[0])
    medians = {name: 1e3 * np.median(seconds) for name, seconds in times.items()}
    print(f"  {'':<24}{'ms':>9}{'loss':>11}{'over fit':>10}{'over loop':>11}")
    for name, ms in medians.items():
        ratios = ""
        if name not in (FIT, LOOP):
            ratios = f"{ms / medians[FIT]:>10.1f}{ms / medians[LOOP]:>11.1f}"
        print(f"  {name:<24}{ms:>9.2f}{losses[name]:>11.6f}{ratios}", flush=True)


def peak(case, name):
    """Megabytes that three steps add to a process that has taken the same on small images."""

    def so_far():
        if case.device == "cpu":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return torch.cuda.max_memory_allocated()

    def run(variant):
        (through_fit(variant) if name == FIT else by_hand(variant, name))(1)
        return so_far()

    before = run(replace(case, side=16, views=1))
    return (run(case) - before) / 1e6


def memory(case):
    print(f"{case}: peak memory, with the targets")
    for name in (FIT, "DRTK"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                print(f"  {name:<24}{pool.submit(peak, case, name).result():>9.0f} MB", flush=True)
            except ImportError as error:
                print(f"  {name} is absent: {error}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--pose", "--shape", "--textured"):
        parser.add_argument(option, type=Path, default=TEAPOT)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", default=["pose", "shape", "memory", "textured"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pose = Case("pose", prepared(options.pose, Path(scratch), "pose"), 1, 512, options.device)
        shape = Case(
            "shape", prepared(options.shape, Path(scratch), "shape"), 16, 512, options.device
        )
        large = replace(shape, side=1024)
        on_gpu = options.device != "cpu"
        # Memory comes first, while this process is small: a child inherits its peak.
        if "memory" in options.only:
            memory(large)
        for case in (pose, shape, large) if on_gpu else (pose, shape):
            if case.kind in options.only:
                compare(case)
        if "textured" in options.only and on_gpu:
            mesh = prepared(options.textured, Path(scratch), "texture", textured=True)
            compare(Case("texture", mesh, 8, 1024, options.device))
        elif "textured" in options.only:
            beside_redner.compare(options.textured)
