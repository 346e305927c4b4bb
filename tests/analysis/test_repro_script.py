"""The scripts of `attnbench repro`. They really run, in an interpreter that cannot import attnbench."""

import ast
import json
import re
import subprocess
import sys

import pytest

from attnbench.analysis.investigation.selection import numbered_rows
from attnbench.analysis.repro.script import Script
from attnbench.plan.builtin import builtin_backends
from report_rows import STORED
from repro_rows import ALL_FEATURES, ROBOT, TORCH, assert_right, errors_in, repro, row_of, run_alone
from stored_rows import HOSTILE, has_control_characters
from support import RIGHT_NUMPY

BACKWARD = """
def backward(q, k, v, out, dout):
    p = np.exp(q @ k.swapaxes(2, 3) * 0.25)
    p = p / p.sum(-1)[..., None]
    ds = p * (dout @ v.swapaxes(2, 3) - (dout * out).sum(-1)[..., None]) * 0.25
    return ds @ k, ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dout * {dv}
"""
OUTPUTS = ("out", "lse", "dq", "dk", "dv")


def script_of(box, *subject):
    return repro(box, row_of(box, "mine", *subject)).stdout


def test_a_torch_plugin_is_checked_and_timed(box):
    script = script_of(box, "torch-naive", ALL_FEATURES | ROBOT | {"dtype": "bfloat16", "memory_layout": "bshd"})
    assert_right(run_alone(box, script, without=["jax"]), OUTPUTS, limit=0.2)


def test_a_jax_plugin_needs_no_torch(box):
    script = script_of(box, "jax-naive", ALL_FEATURES | {"mask": "documents:5:9", "phase": "bwd"})
    assert_right(run_alone(box, script, without=["torch"]), OUTPUTS)


def test_the_plugin_is_a_module_of_its_own(box):
    source = "from __future__ import annotations\n" + RIGHT_NUMPY + "main = check = time = ROW = print = None\n"
    source += "def run(q: Undefined, k, v):\n    assert main is check is time is None\n    return attention(q, k, v)\n"
    source += "LAYOUT = 'bhsd'.upper()\nif __name__ == '__main__':\n    raise SystemExit(3)"
    assert_right(run_alone(box, script_of(box, source, {})))


def test_an_attnbench_that_is_already_imported_is_not_used(box):
    source = RIGHT_NUMPY + "import attnbench, sys\nassert not hasattr(attnbench, 'compare')\n"
    source += "assert not hasattr(sys.modules['attnbench.problem.case'], 'INSTALLED')"
    box.write("bug.py", script_of(box, source, {}))
    start = "import runpy, attnbench.problem.case as c; c.INSTALLED = 1; runpy.run_path('bug.py', run_name='__main__')"
    command = [sys.executable, "-c", start]
    assert_right(subprocess.run(command, cwd=box.folder, env=box.env, capture_output=True, text=True))


def test_a_traceback_points_at_the_plugin_and_an_edit_there_mends_it(box):
    script = script_of(box, RIGHT_NUMPY + "def run(*x):\n    return attention(*x) * (1 // 0)", {}, {"status": "error"})
    done = run_alone(box, script)
    line = int(re.findall(r'bug\.py", line (\d+), in run$', done.stderr, re.MULTILINE)[-1])
    assert (done.returncode, done.stdout) == (1, "")  # before any input was drawn
    assert line < 40
    assert script.splitlines()[line - 1] == "    return attention(*x) * (1 // 0)"
    assert_right(run_alone(box, script.replace("(1 // 0)", "1")))


@pytest.mark.parametrize(
    ("source", "case", "said"),
    [
        ("", {"mask": "causal"}, "wrong: .*mask"),
        (BACKWARD.format(dv=1.05), {"phase": "fwdbwd"}, "wrong: dv is 1.05 times the right value"),
        (
            "seen = []\ndef run(*x):\n    seen.append(attention(*x))\n    return seen[min(1, len(seen) - 1)]",
            {},
            "wrong: ",
        ),
        ("def run(q, k, v):\n    q *= 2\n    return attention(q / 2, k, v)", {}, "wrong: it changes its inputs .q."),
        ("def run(*x):\n    return attention(*x).astype(float)", {}, "out has dtype float64"),
    ],
    ids=["no-mask", "dv", "cached", "mutates", "dtype"],
)
def test_a_wrong_result_fails_and_says_why(box, source, case, said):
    done = run_alone(box, script_of(box, RIGHT_NUMPY + source, case, {"status": "wrong"}))
    assert done.returncode == 1
    assert re.search(said, done.stderr.splitlines()[-1])
    assert "ms for each call" not in done.stdout


def test_a_large_case_is_sampled_and_says_so(box):
    script = script_of(box, RIGHT_NUMPY + BACKWARD.format(dv=1.05), {"seq": 300, "phase": "fwdbwd"})
    for tiles in (0.5, 0.1):  # some heads, and then some rows
        done = run_alone(box, script.replace("MOST_TILES = 256", f"MOST_TILES = {tiles}"))
        assert (done.returncode, done.stderr.partition(";")[0]) == (1, "wrong: dv is wrong in a sample of its rows")
        assert errors_in(done.stdout)["dk"] < 1e-4
        assert "a sample of its rows is checked" in done.stdout


def test_a_feature_with_tensors_of_its_own_is_checked_with_its_gradients(box):
    source = (
        TORCH + "FEATURES = ('bias', 'bias_gradient')\ndef run(q, k, v, bias):\n    return attention(q, k, v, bias)"
    )
    script = script_of(box, source, {"bias": "full", "bias_gradient": True, "phase": "fwdbwd", "seq": 300})
    done = run_alone(box, script.replace("MOST_TILES = 256", "MOST_TILES = 0.5"))
    assert_right(done, ("out", "dq", "dk", "dv", "dbias"))


def test_text_stays_text(box):
    hostile = HOSTILE + " coding: utf-7\n# ======== The plugin\n# ======== Launcher\n"
    cells = dict.fromkeys(("variant", "device", "driver", "versions"), hostile)
    cells |= {"reason": f"{'x' * 116} # ======== The plugin {'x' * 116}", "status": "error"}
    options = {hostile: [hostile, float("nan"), {"a": -float("inf")}]}
    echo = RIGHT_NUMPY + "def prepare(case, **options):\n    print(ascii(options))\n    return attention\n"
    script = script_of(box, echo, {}, cells | {"options": json.dumps(options)})
    done = run_alone(box, script)
    assert_right(done)
    assert done.stdout.splitlines()[0] == ascii(options)
    assert "{{ 7 * 7 }}" in " ".join(ast.get_docstring(ast.parse(script)).split())
    assert not has_control_characters(script)


def test_a_released_row_of_every_built_in_has_a_script_that_starts_with_its_code():
    rows = {row["backend"]: row for path in STORED for row in numbered_rows(path)}
    for name in rows.keys() & builtin_backends().keys():
        script = Script(rows[name] | {"mask": "causal"}).text
        compile(script, name, "exec")
        assert script[: script.index(builtin_backends()[name].read_text())].count("\n") < 25
