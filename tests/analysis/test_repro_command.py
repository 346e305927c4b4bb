"""`attnbench repro`: choosing a row, the command that runs it again, and what is refused."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from attnbench.errors import InputError
from repro_rows import DECLARED, assert_right, repro, row_of
from stored_rows import invoke, make_row, write_rows
from support import RIGHT_NUMPY, SMALL


def test_the_command_runs_the_same_row_again(box):
    source = "def prepare(case, block=None):\n    assert block == [1, 'a b']\n    return attention"
    plugin = ("--backend", box.plugin("it's mine", source)[1] + "@old")
    options = ("--scale", "0.25", "--logit-gain", "2", "--memory-layout", "bshd", "--seed", "7", "--cache", "cold")
    options += ("--option", 'block=[1, "a b"]', "--timeout", "90.5")
    first = box.compare(*plugin, *SMALL, *options, "--python", f"it's mine@old={sys.executable}").table
    outcome = box.run("repro", "out.csv", plugin[1], "--out", "bug.py")
    words = shlex.split(outcome.out)
    assert words[:2] == ["attnbench", "compare"]
    second = box.compare(*words[2:], out="again.csv").table
    same = ["case_id", "backend", "status", "load", "cache", "seed", "device_id", "plugin_digest", "error"]
    same += ["variant", "options", "environment", "timeout_s"]
    assert (first.backend[0], first.status[0], first.timeout_s[0]) == ("it's mine@old", "ok", 90.5)
    assert second[same].equals(first[same])
    alone = subprocess.run([sys.executable, "-E", "bug.py"], cwd=box.folder, capture_output=True, text=True)
    assert_right(alone)


def test_the_command_carries_options_and_the_environment(box):
    environment = {"python": "/a b/python", "import_path": ["/x", "/y"], "requires": ["jax<0.9"]}
    cells = {"options": '{"block": [1, "a b"]}', "environment": json.dumps(environment), "load": "sustained"}
    row = make_row("jax-xla@old", device_id="cuda:1", cache="warm", **cells)
    words = shlex.split(repro(box, row, "--out", box.folder / "bug.py").stdout)
    options = list(zip(words[2::2], words[3::2], strict=True))
    assert options[:2] == [("--backend", "jax-xla@old"), ("--device", "cuda:1")]
    assert options[-6:] == [
        ("--option", 'block=[1, "a b"]'),
        ("--load", "sustained"),
        ("--python", "jax-xla@old=/a b/python"),
        ("--import-path", "jax-xla@old=/x"),
        ("--import-path", "jax-xla@old=/y"),
        ("--require", "jax-xla@old=jax<0.9"),
    ]


@pytest.mark.parametrize(("timeout_s", "given"), [(5.0, ["5"]), (600.0, []), (None, [])])
def test_the_command_of_a_timeout_has_its_limit_or_says_that_it_is_unknown(box, timeout_s, given):
    outcome = repro(box, row_of(box, "mine", RIGHT_NUMPY, {}, {"status": "timeout", "timeout_s": timeout_s}))
    assert re.findall(r"--timeout (\S+)", outcome.stdout) == given
    assert ("no timeout_s" in outcome.stderr) == (timeout_s is None)


@pytest.mark.parametrize(
    ("source", "cells", "said"),
    [
        (DECLARED + "import cloudpickle\nrun = cloudpickle.loads(b'')", {}, "pickled"),
        (RIGHT_NUMPY + "from . import core", {}, "part of a package"),
        (RIGHT_NUMPY, {"plugin": "moved/mine.py"}, "Give PATH/mine.py"),
        (RIGHT_NUMPY + "from attnbench.kit import band", {}, "needs attnbench for"),
        (DECLARED + "run = attnbench.alibi_bias", {}, "uses attnbench.alibi_bias"),
        (RIGHT_NUMPY, {"softcap": 2.0}, "has softcap 2.0"),
        (RIGHT_NUMPY, {"status": "crashed", "error": 1e-7}, "after a right call"),
        (RIGHT_NUMPY, {"mask": "custom:gone.py:rule"}, "cannot read gone.py"),
    ],
)
def test_without_a_script_there_is_still_the_command(box, source, cells, said):
    outcome = repro(box, row_of(box, "mine", source, {}, cells))
    assert outcome.exit_code == 1
    assert outcome.stdout.startswith("attnbench compare --backend")
    assert said in outcome.stderr


@pytest.mark.parametrize(
    "cells", [{"dtype": "float32; import os"}, {"options": "[1]"}, {"seq": 0}, {"phase": None}, {"device_id": "cpu'"}]
)
def test_a_damaged_cell_never_becomes_code(box, cells):
    with pytest.raises(InputError, match=f"(row 1,|line 2:) column {next(iter(cells))}"):
        repro(box, make_row("torch-sdpa", **cells))


def test_choosing_a_row(box):
    rows = [make_row(name, case={"seq": seq}) for name in ("torch-sdpa", "jax-xla") for seq in (8, 16)]
    path = write_rows(box.folder / "rows.csv", *rows)
    for choice in (("--row", "4"), ("jax-xla", "--seq", "16"), ("jax-xla:default", "--case", rows[1]["case_id"])):
        assert re.search(r"--backend jax-xla .* --seq 16 ", invoke("repro", path, *choice).stdout)
    outcome = box.run("repro", path, "jax-xla")
    assert (outcome.code, outcome.out) == (2, "")
    assert re.findall(r"^ +(\d)  jax-xla", outcome.err, re.MULTILINE) == ["3", "4"]
    with pytest.raises(InputError, match="from 1 to 4"):
        invoke("repro", path, "--row", "0")


def test_a_variant_may_be_spelt_as_in_a_table(box):
    row = row_of(box, "mine", RIGHT_NUMPY, {}, {"variant": "tile=[1,2]"})
    for backend in ("mine", row["plugin"]):
        assert repro(box, row, f"{backend} [tile=[1,2]]").stdout == repro(box, row).stdout != ""


def test_out_replaces_no_file(box):
    row = row_of(box, "mine", RIGHT_NUMPY, {})
    with pytest.raises(InputError, match="exists"):
        repro(box, row, "--out", row["plugin"])
    assert (box.folder / "mine.py").read_text() == RIGHT_NUMPY
