"""Every example converges, and every notebook runs in a real kernel."""

import runpy
import threading
import time
from pathlib import Path

import nbformat
import pytest
import torch
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

import rendopt

from .helpers import ROOT, TEAPOT_SCENE

EXAMPLES = ROOT / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.slow
def test_latent_inversion():
    assert max(example("latent_inversion")["main"]().values()) < 0.02


def test_a_frozen_generator_is_left_as_it_was():
    names = example("latent_inversion")
    generator, codes = names["painter"](), torch.linspace(-1, 1, 24).view(3, 8)
    targets = generator.eval()(codes).detach()
    generator.train()[5].eval()
    generator[0].bias.requires_grad_(False)
    generator[0].weight.grad = torch.ones_like(generator[0].weight)
    state = {name: value.clone() for name, value in generator.state_dict().items()}
    assert (names["invert_images"](generator, targets) - codes).abs().max() < 0.02
    assert all(torch.equal(value, state[name]) for name, value in generator.state_dict().items())
    assert [part.training for part in generator] == [True] * 5 + [False, True]
    assert [weights.requires_grad for weights in generator.parameters()] == [
        True,
        False,
        *[True] * 4,
    ]
    assert [w.grad is None for w in generator.parameters()] == [False, *[True] * 5]
    assert (generator[0].weight.grad == 1).all()


@pytest.mark.parametrize("exported", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_model_named_in_yaml(exported):
    file, overrides = EXAMPLES / "latent_texture.yaml", []
    if exported:
        program = torch.export.export(
            example("latent_inversion")["painter"]().eval(), (torch.zeros(1, 8),)
        )
        torch.export.save(program, "painter.pt2")
        overrides = ["models.painter.load=painter.pt2"]
    result = rendopt.fit(file, *overrides, out="run", progress=False)
    truth = rendopt.load_scene(file)["painter.code"]
    assert (result.parameters["painter.code"] - truth).abs().max() < 0.02
    again = rendopt.fit("run/config.yaml", out=False, progress=False, steps=0)
    assert again.first_loss == result.first_loss
    assert rendopt.load_mesh("run/meshes/teapot.obj").textures[0].shape == (32, 32, 3)


def test_learned_weights():
    found = example("learned_weights")["main"]()
    assert found["noise"] == pytest.approx([0.2, 0.05], rel=0.05)
    assert found["exposure"] == pytest.approx([0.7], rel=0.02)
    assert torch.tensor(found["translation"]).norm() < 0.5


def test_learned_updater():
    found = example("learned_updater")["main"]()
    assert found["first loss"] > 1
    assert found["error on new goals"] < 0.01


@pytest.mark.slow
def test_bounded_goal():
    for name, found in example("bounded_goal")["main"]().items():
        assert found["status"] == "stopped"
        assert found["leaf"]
        assert found["before"] < 0.1
        assert found["after"] >= 0.8
        assert found["change"] <= 0.15 + 1e-6
        assert Path(f"results/bounded_goal/{name}.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limit"), [("1_first_fit", 0.02), ("2_your_own_loop", 1), ("3_models", 0.02)]
)
def test_notebooks_run_with_a_cell_repeated(name, limit):
    book = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    work = [cell for cell in book.cells if cell.cell_type == "code"][1]
    book.cells.insert(book.cells.index(work), nbformat.v4.new_code_cell(work.source))
    NotebookClient(book, resources={"metadata": {"path": EXAMPLES}}).execute()
    assert float(book.cells[-1].outputs[0].data["text/plain"]) < limit
    shown = [output for output in work.outputs if output.output_type != "stream"]
    assert "<img" in shown[0].data["text/html"]
    if name != "2_your_own_loop":  # One live output, replaced in place, and then the result.
        assert [output.output_type for output in shown] == ["display_data", "execute_result"]
        assert shown[0].data["text/html"].count("<img") == 2
        assert "step 0," not in shown[0].data["text/html"]


@pytest.mark.slow
def test_interrupting_a_kernel_returns_the_result_so_far():
    manager, client = start_new_kernel()
    updates, texts = threading.Semaphore(0), []

    def hear(message):
        if message["msg_type"] == "update_display_data":
            updates.release()
        texts.append(message["content"].get("text", ""))

    def interrupt():
        if updates.acquire(timeout=120):
            time.sleep(0.1)
            manager.interrupt_kernel()

    code = f"""
import rendopt
result = rendopt.fit({str(TEAPOT_SCENE)!r}, out="run", steps=100_000, early_stop=False)
print(result.status, result.final_loss <= result.first_loss)
"""
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        reply = client.execute_interactive(code, output_hook=hear, timeout=180)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    assert "interrupted True" in "".join(texts)
    assert Path("run/result.json").exists()
