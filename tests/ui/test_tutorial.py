"""The tutorial's CPU commands, as they stand on its page."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


def test_the_pages_commands_do_what_it_says(box):
    pytest.importorskip("triton")
    shutil.copytree(ROOT / "examples", box.folder / "examples")
    box.write("bin/attnbench", f'#!/bin/sh\nexec "{sys.executable}" -m attnbench "$@"')
    (box.folder / "bin/attnbench").chmod(0o755)
    env = box.env | {"PATH": f"{box.folder}/bin{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    options = {"cwd": box.folder, "env": env, "capture_output": True, "text": True}

    shell = subprocess.run(["bash", "-e", "-c", blocks("sh")], **options)
    assert shell.returncode == 0, shell.stdout + shell.stderr
    assert len(re.findall(r"^[1-9]\d* passed, 0 failed", shell.stdout, re.MULTILINE)) == 2
    assert re.search("broken: wrong: .*(edge|diagonal|off by one)", shell.stdout), shell.stdout

    python = subprocess.run([sys.executable, "-c", blocks("python") + "\ntest_my_kernel()"], **options)
    assert python.returncode == 0, python.stderr
    assert re.search(r"backend +fused +mine\nseq *\n128( +[\d.]+){2}\n256( +[\d.]+){2}", python.stdout)
