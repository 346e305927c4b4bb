"""How `attnbench repro` finds a row's plugin and the modules beside it, and when it doubts them."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from attnbench.plan.backends import select_backends
from repro_rows import DECLARED, SHAPE, STRIPED, TORCH, errors_in, repro, row_of
from stored_rows import make_row, write_rows
from support import RIGHT_NUMPY, ROOT


def test_building_a_script_runs_no_plugin_mask_or_framework(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    box.write("masks.py", "open('ran', 'w')", STRIPED)
    source = TORCH + "open('ran', 'w')\ndef prepare(case):\n    return case.mask.per_head and attention\n"
    write_rows(box.folder / "rows.csv", row_of(box, "mine", source, {"mask": "custom:masks.py:striped"}))
    outcome = box.run("repro", "rows.csv", env=box.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert outcome.code == 0
    assert not (box.folder / "ran").exists()
    assert not re.search(r"\| +(torch|jax|numpy)$", outcome.err, re.MULTILINE)


def test_an_edited_plugin_is_pointed_out(box):
    row = row_of(box, "mine", RIGHT_NUMPY, {})
    assert repro(box, row).stderr == ""
    box.write("mine.py", RIGHT_NUMPY, "EDITED = True")
    assert "mine.py has changed" in repro(box, row).stderr


def run_alone(box, script, *folders):
    start = f"import runpy, sys; sys.modules['attnbench'] = None; sys.path[:0] = {list(map(str, folders))}; "
    command = [sys.executable, "-E", "-c", start + f"runpy.run_path({script!r}, run_name='__main__')"]
    done = subprocess.run(command, cwd=box.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return errors_in(done.stdout)


def test_a_plugin_of_the_backends_folder_is_found_by_name(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    row = row_of(box, "backends/loc", RIGHT_NUMPY, {}) | {"backend": "loc", "plugin": None}
    outcome = repro(box, row, "loc", "--out", "bug.py")
    assert "--backend loc " in outcome.stdout
    assert "warning" not in outcome.stderr
    assert run_alone(box, "bug.py")["out"] < 1e-4
    monkeypatch.chdir("backends")
    assert "holds backends/loc.py" in repro(box, row).stderr


@pytest.mark.parametrize("module", ["chunked_attention.backend", "single"])
def test_a_plugin_behind_an_entry_point_has_a_script_that_runs(box, monkeypatch, module):
    site = shutil.copytree(ROOT / "examples/package/src", box.folder / "site-packages")
    box.write("site-packages/single.py", RIGHT_NUMPY, "import its_library")
    box.write("site-packages/its_library.py", "NOT_IN_THE_SCRIPT = print()")
    box.write("site-packages/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1")
    box.write("site-packages/mine-1.dist-info/entry_points.txt", f"[attnbench.backends]\nmine = {module}")
    monkeypatch.syspath_prepend(site)
    row = make_row("mine", case=SHAPE, device_id="cpu", plugin_digest=select_backends(["mine"])[0].source.digest)
    outcome = repro(box, row, "--out", box.folder / "bug.py")
    assert ("imports the package chunked_attention" in outcome.stderr) == (module != "single")
    assert "NOT_IN_THE_SCRIPT" not in (box.folder / "bug.py").read_text()
    assert run_alone(box, "bug.py", site)["out"] < 1e-4


@pytest.mark.parametrize("ending", ["", "HERE = __file__"], ids=["short", "whole"])
def test_a_neighbour_that_never_ran_is_left_out(box, ending):
    box.write("mylib.py", "def attention(q, k, never_ran):\n    return never_ran")
    box.write("lib/mylib.py", RIGHT_NUMPY)
    cells = {"environment": json.dumps({"import_path": [str(box.folder / "lib")]})}
    row = row_of(box, "mine", DECLARED + "from mylib import attention\nrun = attention\n" + ending, {}, cells)
    assert "another mylib is imported before" in repro(box, row, "--out", box.folder / "bug.py").stderr
    assert "never_ran" not in (box.folder / "bug.py").read_text()
    assert run_alone(box, "bug.py", box.folder / "lib")["out"] < 1e-4


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ({"versions": "mylib=2.0"}, "ran with mylib 2.0"),
        ({"environment": '{"python": "other/python"}'}, "has a mylib of its own"),
        ({"environment": '{"import_path": ["gone"]}'}, "has a mylib of its own"),
        ({"versions": "mylib=1.0"}, None),
    ],
)
def test_a_neighbour_that_may_not_have_run_is_pointed_out(box, cells, said):
    box.write("mylib.py", "__version__ = '1.0'\ndef attention(q, k, v):\n    return v")
    row = row_of(box, "mine", DECLARED + "from mylib import attention\nrun = attention", {}, cells)
    warnings = " ".join(repro(box, row).stderr.split())
    assert said in warnings if said else not warnings
