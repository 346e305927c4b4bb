"""How `attnbench repro` finds a row's plugin and the modules beside it, and when it warns of them."""

import json
import re
import shutil

import pytest

from attnbench.analysis.repro.command import selector_of
from attnbench.plan.backends import select_backends
from repro_rows import DECLARED, MASKED, SHAPE, TORCH, assert_right, repro, row_of, run_alone
from stored_rows import make_row, write_rows
from support import RIGHT_NUMPY, ROOT


def test_building_a_script_runs_no_plugin_or_framework(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    source = TORCH + "open('ran', 'w')\ndef prepare(case):\n    return case.mask.per_head and attention\n"
    write_rows(box.folder / "rows.csv", row_of(box, "mine", source, {"mask": "causal"}))
    outcome = box.run("repro", "rows.csv", env=box.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert outcome.code == 0
    assert not (box.folder / "ran").exists()
    assert not re.search(r"\| +(torch|jax|numpy)$", outcome.err, re.MULTILINE)


def test_an_edited_plugin_is_pointed_out(box):
    row = row_of(box, "mine", RIGHT_NUMPY, {})
    assert repro(box, row).stderr == ""
    box.write("mine.py", RIGHT_NUMPY, "EDITED = True")
    assert "mine.py has changed" in repro(box, row).stderr


def test_attnbench_may_share_its_import_with_other_modules(box):
    source = RIGHT_NUMPY + "\nimport math, attnbench as ab\nab.note(detail=str(math.pi))"
    assert_right(run_alone(box, repro(box, row_of(box, "mine", source, {})).stdout))


def test_a_revision_with_an_at_sign_stays_the_label():
    assert selector_of(make_row("mine@HEAD@{1}", plugin="old/mine.py")) == "old/mine.py@HEAD@{1}"
    assert selector_of(make_row("my@own", plugin="my@own.py")) == "my@own.py"


def test_a_module_beside_the_plugin_is_imported_from_there(box):
    box.write("kernels/__init__.py", "import numpy as np", MASKED)
    source = DECLARED + "from kernels import masked\ndef prepare(case):\n"
    source += "    return lambda *x: masked(*x, attnbench.dense_mask(case))"
    outcome = repro(box, row := row_of(box, "mine", source, {"mask": "causal"}))
    assert "send those with it" in outcome.stderr
    assert_right(run_alone(box, outcome.stdout))
    box.write("kernels/__init__.py", "import attnbench")
    assert "imports needs attnbench" in repro(box, row).stderr


def test_a_plugin_that_finds_its_library_by_its_own_path_has_a_script(box):
    box.write("src/kern.py", RIGHT_NUMPY)
    source = DECLARED + "import pathlib, sys\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'src'))\n"
    outcome = repro(box, row_of(box, "mine", source + "from kern import run", {}))
    assert "send those with it" in outcome.stderr
    assert_right(run_alone(box, outcome.stdout))


def test_a_plugin_of_the_backends_folder_is_found_by_name(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    row = row_of(box, "backends/loc", RIGHT_NUMPY, {}) | {"backend": "loc", "plugin": None}
    outcome = repro(box, row, "loc", "--out", "bug.py")
    assert "--backend loc " in outcome.stdout
    assert "warning" not in outcome.stderr
    assert RIGHT_NUMPY.strip() in (box.folder / "bug.py").read_text()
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
    assert_right(run_alone(box, (box.folder / "bug.py").read_text(), site))


def test_a_neighbour_that_never_ran_is_left_out(box):
    box.write("mylib.py", "def attention(q, k, never_ran):\n    return never_ran")
    box.write("lib/mylib.py", RIGHT_NUMPY)
    cells = {"environment": json.dumps({"import_path": [str(box.folder / "lib")]})}
    outcome = repro(box, row_of(box, "mine", DECLARED + "from mylib import attention as run", {}, cells))
    assert "imports libraries from" in outcome.stderr
    assert "never_ran" not in outcome.stdout
    assert_right(run_alone(box, outcome.stdout, box.folder))  # where the other mylib would be found
