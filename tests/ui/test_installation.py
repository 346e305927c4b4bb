"""attnbench as users install it: outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from support import ROOT, SMALL

pytestmark = pytest.mark.downloads
PROGRAM = """
import jax.nn, numpy

x = numpy.ones((1, 16, 2, 16), "float32")
for _ in range(3):
    jax.nn.dot_product_attention(x, x, x)
"""


class Machine:
    """A new virtual environment, with nothing of the checkout on its path."""

    def __init__(self, box):
        self.folder = box.folder
        self.env = {name: value for name, value in box.env.items() if name != "PYTHONPATH"}
        self.env["VIRTUAL_ENV"] = str(self.folder / "venv")
        self.uv("venv", "--python", sys.executable, "venv")

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def uv(self, *arguments):
        from uv import find_uv_bin

        return self.run(find_uv_bin(), *arguments)

    def attnbench(self, *arguments):
        return self.run(self.folder / "venv/bin/attnbench", *arguments)

    def statuses(self, *arguments):
        self.attnbench("compare", "--device", "cpu", *arguments, *SMALL, "--out", "out.csv", "--overwrite")
        return pd.read_csv(self.folder / "out.csv").groupby("backend").status.agg(set).to_dict()

    def profiled(self, *arguments):
        """Returns the calls and the status of each backend, for a program that makes three attention calls."""
        (self.folder / "program.py").write_text(PROGRAM)
        self.attnbench("profile", "--device", "cpu", "--out", "profile", *arguments, "program.py")
        table = pd.read_csv(self.folder / "profile/results.csv")
        return {row.backend: (row.calls, row.status) for row in table.itertuples()}


def test_the_wheel_brings_no_framework_and_finds_another_packages_backend(box):
    machine = Machine(box)
    machine.uv("build", ROOT, "--out-dir", "dist")  # the wheel is made from the source distribution
    (wheel,) = box.folder.glob("dist/*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"attnbench"}
    machine.uv("pip", "install", wheel, ROOT / "examples/package")
    installed = {line.split("=")[0].split()[0] for line in machine.uv("pip", "freeze").splitlines()}
    assert not installed & {"torch", "jax", "jaxlib", "triton"}

    listed = machine.attnbench("list")
    for path in (*ROOT.glob("backends/*/[!_]*.py"), *ROOT.glob("scenarios/*.toml")):
        assert path.stem in listed
    machine.attnbench("new", "mine", "--framework", "numpy")
    backends = ("--backend", "chunked", "--backend", "mine.py", "--backend", "torch-sdpa*", "--tune", "--report")
    statuses = machine.statuses(*backends, "--python", f"torch-sdpa={sys.executable}")
    assert [statuses[name] for name in ("chunked", "mine", "torch-sdpa")] == [{"ok"}] * 3
    assert statuses["torch-sdpa-math"] == {"unavailable"}
    assert "chunked" in (box.folder / "out.html").read_text()
    box.write("jax/__init__.py", "")  # a stand-in for the program alone, as this environment has no framework
    box.write("jax/nn.py", "def dot_product_attention(query, key, value): return query")
    assert machine.profiled("--backend", "chunked")["chunked"] == (3, "ok")


def test_a_git_url_with_an_extra_runs_a_built_in_scenario(box):
    repository = box.folder / "repository"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "results", "tests")
    shutil.copytree(
        ROOT, repository, ignore=lambda folder, names: ignored(folder, names) if folder == os.fspath(ROOT) else ()
    )
    machine = Machine(box)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "A copy"]):
        machine.run(*git, *arguments)
    machine.uv("pip", "install", f"attnbench[jax] @ git+file://{repository}")
    shutil.rmtree(repository)
    statuses = machine.statuses("default")
    assert statuses["jax-xla"] == statuses["jax-naive"] == {"ok"}
    assert statuses["torch-sdpa"] == {"unavailable"}
    assert machine.profiled("--backend", "jax-xla") == {"jax-xla": (3, "ok")}
