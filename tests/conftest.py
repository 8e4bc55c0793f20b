import pytest

from rendopt.rendering.devices import choose_device


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def on_the_cpu_unless_asked(monkeypatch):
    """Tests compare with tensors on the CPU. Those for a GPU name it."""

    def choose(name):
        return choose_device("cpu" if name == "auto" else name)

    monkeypatch.setattr("rendopt.runs.build.choose_device", choose)
    monkeypatch.setattr("rendopt.pyredner.device.choose_device", choose)
