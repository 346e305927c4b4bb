import os
import shutil
import subprocess

import pytest

from stored_rows import work_in
from support import ROOT, Sandbox

EXAMPLE = ROOT / "examples/kernel_repository"


class KernelRepository(Sandbox):
    """The example as a real git repository, with one commit on `main`. Its package is reached through PYTHONPATH."""

    KERNEL = "src/tiled_attention/__init__.py"

    def __init__(self, place):
        super().__init__(place)
        self.folder = shutil.copytree(EXAMPLE, place / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
        self.env["PYTHONPATH"] += f"{os.pathsep}{self.folder / 'src'}"
        self.env |= {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self.git("init", "--initial-branch", "main")
        self.first = self.commit()

    def git(self, *arguments):
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.folder, env=self.env, text=True).strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "A change")
        return self.git("rev-parse", "HEAD")

    def edit(self, old, new, file=KERNEL):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))

    def slow_down(self):
        self.edit("    queries = ", "    __import__('time').sleep(0.03)\n    queries = ")

    def plant_bug(self):
        self.edit("out * correction", "out")


@pytest.fixture
def repo(box, monkeypatch):
    work_in(repository := KernelRepository(box.folder), monkeypatch)
    return repository
