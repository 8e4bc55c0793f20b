"""Sweeps on a real Ray cluster of two nodes, on loopback."""

import hashlib
import json
import os
import secrets
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import trimesh

import rendopt
from rendopt import FitError
from rendopt.sweeps import sweep
from rendopt.sweeps.staging import stage_files, symlinks_of, unpack_run

from ..helpers import result_json, write, write_png
from ..sweep_case import (
    HOLD,
    TRIANGLE,
    case,
    inject,
    is_gone,
    kill_tree,
    seen,
    started,
    summary,
    until,
)

BLIND = """
import os, sys

def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith({home!r}):
        raise PermissionError(f"a node reached for the driver's {{arguments[0]}}")

sys.addaudithook(refuse)
"""
NODES = """
import json, os, pathlib, time
from ray.cluster_utils import Cluster

cluster = Cluster()
for name, options in {"head": {"include_dashboard": False}, "other": {}}.items():
    os.environ["TEST_NODE"] = name
    node = cluster.add_node(num_cpus=2, num_gpus=1, node_ip_address="127.0.0.1", **options)
raylet = node.all_processes["raylet"][0].process.pid
pathlib.Path("new.json").write_text(json.dumps([cluster.address, raylet]))
os.rename("new.json", "nodes.json")
time.sleep(900)
"""


@pytest.fixture
def cluster():
    """Its address, a driver's environment and the second node's pid. No node can read home/."""
    pytest.importorskip("ray")
    blind = write("blind/sitecustomize.py", BLIND.format(home=str(Path("home").absolute())))
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # Even with its statistics off, Ray asks cloud metadata servers where it is unless it finds
        # this file, and tells its makers that they are off unless it has no address for them.
        write(f"{scratch}/ray_bootstrap_config.yaml", "provider: {type: local}")
        env = os.environ | {
            "HOME": scratch,
            "TMPDIR": scratch,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps to loopback, on Linux too.
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_failure_threshold": "3",
        }
        path = os.pathsep.join(filter(None, [str(blind.parent.absolute()), env.get("PYTHONPATH")]))
        write("blind/two_nodes.py", NODES)
        options = {"log": "ray.txt", "env": env | {"PYTHONPATH": path}}
        nodes = stack.enter_context(started("two_nodes", **options))
        until(lambda: Path("nodes.json").exists() or nodes.poll() is not None)
        assert nodes.poll() is None, Path("ray.txt").read_text()
        address, raylet = json.loads(Path("nodes.json").read_text())
        yield address, env, raylet


@pytest.mark.slow
def test_a_sweep_needs_no_shared_disk_and_outlives_a_node(cluster):
    address, env, other = cluster
    home = Path("home").absolute()
    case(home)
    write(home / "meshes/q.obj", f"mtllib ../looks/q.mtl\nusemtl m\n{TRIANGLE}")
    write(home / "looks/q.mtl", f"newmtl m\nmap_Kd {home}/far away/t.png\n")
    write_png(home / "far away/t.png", (255, 0, 0))
    for name, data in trimesh.Scene(trimesh.creation.box()).export(file_type="gltf").items():
        (home / "meshes" / name).write_bytes(data)
    meshes = ["meshes/q.obj", "meshes/model.gltf"]
    settings = [{"seed": k, "objects.a.mesh": meshes[k % 2]} for k in range(5)]
    file = write(
        home / "s.yaml", json.dumps({"extends": "case.yaml", "sweep": {"settings": settings}})
    )
    holds = [inject(seed, HOLD) for seed in (0, 1)]
    inject(4, f"open({str(file)!r})")

    line = ("sweep", file, "--ray", address, "--out", home / "o")
    with started("rendopt", *line, env=env) as driver:
        until(lambda: len(list(Path("signs").glob("seen*"))) == 2 or driver.poll() is not None)
        assert driver.poll() is None, Path("log.txt").read_text()
        before = {seen(seed)["env"]["TEST_NODE"]: seed for seed in (0, 1)}
        assert [seen(seed)["env"]["CUDA_VISIBLE_DEVICES"] for seed in (0, 1)] == ["0", "0"]
        kill_tree(other)
        for hold in holds:
            hold.unlink()
        assert driver.wait(240) == 1
    rows = summary(home / "o")
    assert [row["status"] for row in rows] == ["finished"] * 4 + ["error"], rows
    assert "a node reached for the driver's" in rows[4]["message"]
    assert seen(before["other"])["env"]["TEST_NODE"] == "head"
    assert len({seen(seed)["pid"] for seed in range(5) if seed != before["other"]}) == 1
    until(lambda: is_gone(seen(0)["pid"]), 20)

    for row, beside in zip(rows, ("t.png", "gltf_buffer_0.bin"), strict=False):
        run = home / "o" / "trials" / row["trial"]
        inputs = json.loads((run / "inputs.json").read_text())
        assert {beside, "spy.py"} <= {Path(path).name for path in inputs}
        assert inputs == {p: hashlib.sha256(Path(p).read_bytes()).hexdigest() for p in inputs}
        for name in ("config.yaml", "report.html"):
            assert f"mesh: {home}/meshes" in (run / name).read_text("utf-8")
        again = rendopt.fit(run / "config.yaml", out=False, progress=False)
        assert again.first_loss == pytest.approx(result_json(run)["loss"]["first"], rel=1e-4)
        fitted = np.load(run / "parameters.npz")["a.translation"]
        assert fitted == pytest.approx(again.parameters["a.translation"].numpy(), abs=1e-3)
    kept = sweep(
        home / "case.yaml", "sweep.seeds=1", f"objects.a.mesh={home / meshes[0]}", out=home / "o"
    )
    assert kept.ran == 0

    inject(7, HOLD)
    line = ("sweep", home / "case.yaml", "sweep.seeds=[7]", "render.device=cpu", "--ray", address)
    with started("rendopt", *line, env=env) as driver:
        assert seen(7)["threads"] == 1
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 130
    until(lambda: is_gone(seen(7)["pid"]), 20)
    assert len(list(Path(env["TMPDIR"]).glob("rendopt-*/run"))) == 1  # The killed node's.


def test_links_lead_to_the_same_files_in_the_copy():
    write("store/set/a.txt", "a")
    write("store/b.txt", "behind the link")
    write("b.txt", "beside")
    Path("link").symlink_to("store/set")
    Path("store/set/c.txt").symlink_to("../b.txt")
    names = ("link/a.txt", "link/../b.txt", "b.txt", "link/c.txt")
    files = {str(Path(name).absolute()): Path(name).read_bytes() for name in names}
    root = str(Path("copy").resolve())
    stage_files(root, files, symlinks_of(files))
    assert {path: Path(root + path).read_bytes() for path in files} == files
    assert Path(f"{root}{Path.cwd()}/link").resolve() == Path(f"{root}{Path.cwd()}/store/set")
    with pytest.raises(FitError, match="climbs above"):
        stage_files(root, {"/../escaped": b""}, {})


@pytest.mark.parametrize("name", ["../../escaped", "{cwd}/escaped"])
def test_a_workers_files_stay_in_their_folder(name):
    Path(".sweep").mkdir()
    with pytest.raises(FitError, match="outside its run folder"):
        unpack_run({name.format(cwd=Path.cwd()): b""}, Path("trials/a").absolute())
    assert not list(Path().rglob("escaped"))
