"""What the command line does before it loads an experiment."""

import re
import subprocess
import sys

import pytest

import rendopt

from .helpers import command, write


def test_version():
    assert command("--version").stdout == f"rendopt {rendopt.__version__}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["fit", "a.yaml"]])
def test_help_and_config_errors_do_not_wait_for_torch(arguments):
    write("a.yaml", "objects: {a: {shape: sphere}}\nparameters: {a.translation: {}}\nstepz: 3")
    line = [sys.executable, "-X", "importtime", "-m", "rendopt", *arguments]
    imported = subprocess.run(line, capture_output=True, text=True, check=False).stderr
    assert "rendopt.cli" in imported
    assert not re.search(r"\| +torch$", imported, re.MULTILINE)
