"""The solver follows the `PoseOptions` that it is given."""

from dataclasses import FrozenInstanceError, replace

import pytest

import rendopt
from rendopt.objectives.targets import Picture
from rendopt.solvers.pose.bodies import object_bodies
from rendopt.solvers.pose.freedom import Unknowns
from rendopt.solvers.pose.object_model import ObjectModel
from rendopt.solvers.pose.options import Level, PoseOptions
from rendopt.solvers.pose.solver import PoseSolver

from ...photos import CAMERA, OFF, TEAPOT, TRUTH, error, placed

QUICK = PoseOptions(
    levels=(
        Level(size=32, points=128, steps=6, damping=0.01),
        Level(size=96, points=384, steps=5, damping=0.001, kept=12),
    ),
    local_hypotheses=16,
    global_hypotheses=200,
)
BOX = {"shape": "box", "scale": [80, 50, 25]}


def scene_at(pose, thing):
    objects = {"pot": placed(pose, thing)}
    settings = {"samples": 1, "device": "cpu"}
    return rendopt.load_scene({"objects": objects, "views": [{"camera": CAMERA}]}, render=settings)


def solved(options, thing=TEAPOT, anywhere=(), budget=12):
    """Run the solver from `OFF` on the mask and depth at `TRUTH`, and return it and its pose."""
    target = rendopt.render(scene_at(TRUTH, thing))
    picture = Picture(mask=target.mask[0], depth=target.depth[0])
    scene = scene_at(OFF, thing)
    scene.leaf("pot.pose")
    aligner = PoseSolver(
        object_bodies(scene, {"pot": Unknowns()}, [picture], {}, anywhere, options), budget
    )
    steps = list(aligner.run())
    assert set(steps[-1].terms) == {"outline", "mask", "depth"}
    return aligner.result(), scene["pot.pose"].detach()


def test_the_levels_set_the_steps_and_the_renders(monkeypatch):
    renders = []
    render = ObjectModel.render

    def recording(model, rotation, centre, size, points):
        renders.append((len(centre), size, points))
        return render(model, rotation, centre, size, points)

    monkeypatch.setattr(ObjectModel, "render", recording)
    solution, pose = solved(QUICK)
    assert solution.outcome.steps == 6 + 5 + 1
    assert solution.outcome.status == "converged"
    assert error(pose) < 1
    assert {(size, points) for _, size, points in renders} == {(32, 128), (96, 384)}
    assert max(count for count, _, _ in renders) == 16 + 8, "on the mask, and half at the start"


def test_a_budget_below_the_levels_steps_hurries_the_search():
    solution, _ = solved(QUICK, budget=6)
    assert solution.outcome.steps == 6
    assert solution.outcome.status == "finished"


def test_tiny_limits_on_a_step_keep_the_pose_from_converging():
    solution, pose = solved(replace(QUICK, max_turn=1e-4, max_shift=1e-4))
    assert error(pose) > 3
    assert solution.findings["pot"].failure


@pytest.mark.parametrize(("limit", "expected"), [(0, 0), (1, 1), (7, 3)])
def test_the_alternatives_of_a_box_are_limited(limit, expected):
    solution, _ = solved(replace(QUICK, max_alternatives=limit), BOX, anywhere=["pot"])
    assert len(solution.findings["pot"].alternatives) == expected


def test_options_cannot_be_changed_as_all_solvers_share_the_default():
    with pytest.raises(FrozenInstanceError):
        PoseOptions().max_turn = 1
