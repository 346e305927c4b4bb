"""`attnbench repro`. The scripts really run, in an interpreter that cannot import attnbench."""

import ast
import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from attnbench.errors import InputError
from attnbench.masks import parse_mask
from attnbench.planning.backends import select_backends
from attnbench.planning.builtin import builtin_backends
from attnbench.repro.formula import formula
from support import RIGHT_NUMPY, ROOT, SMALL, Sandbox
from test_diff import HOSTILE, has_control_characters, invoke, make_row, write_rows

# One interpreter for many scripts, since importing a framework takes seconds.
RUNNER = """
import contextlib, io, json, runpy, sys, traceback

printed, path = {}, list(sys.path)
for script in sys.argv[1:]:
    sys.modules["attnbench"] = None
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            kept = runpy.run_path(script, run_name="__main__")
        except Exception:
            print(traceback.format_exc())
    printed[script] = out.getvalue()
    sys.path[:] = path
    for name in ("_plugin", "_mask", "helper", "kit", "kit.core"):
        sys.modules.pop(name, None)
    if "torch" in sys.modules:
        sys.modules["torch"].set_grad_enabled(True)
        kept.get("_pin", contextlib.ExitStack()).close()
print(json.dumps(printed))
"""
SHAPE = {"batch": 2, "heads": 4, "seq": 24, "head_dim": 16}
ROBOT = {"mask": "prefix-action:16:2:4:pad=3-0", "stop_gradient": True, "phase": "fwdbwd", "kv_heads": 1}
ALL_FEATURES = {"scale": 0.4, "softcap": 2.0, "alibi": True, "lse": True, "value_dim": 8, "logit_gain": 2.0}
FILES = {
    "masks.py": "STEP = 2\ndef striped(b, h, i, j):\n    return (j <= i) & ((i - j + h) % STEP == 0)\n",
    "helper.py": RIGHT_NUMPY.replace("run = attention", ""),
    "kit/__init__.py": "from .core import attention\n",
    "kit/core.py": RIGHT_NUMPY,
}
DECLARED = 'import numpy as np\nimport attnbench\nFRAMEWORK = "numpy"\nLAYOUT = "BHSD"\n'
MASKED = """
def masked(q, k, v, seen):
    weights = np.exp(q @ k.swapaxes(2, 3) * 0.25) * seen
    return weights / weights.sum(-1, keepdims=True).clip(1e-30) @ v
"""
BACKWARD = """
def pull(q, k, v, out, dout):
    p = {exp}(q @ k.swapaxes(2, 3) * 0.25)
    p = p / p.sum(-1)[..., None]
    ds = p * (dout @ v.swapaxes(2, 3) - (dout * out).sum(-1)[..., None]) * 0.25
    return ds @ k, ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dout * {dv}
"""
TORCH = """
import torch
FRAMEWORK = "torch"
LAYOUT = "BHSD"
attention = torch.nn.functional.scaled_dot_product_attention
"""
JAX = """
import jax
FRAMEWORK = "jax"
LAYOUT = "BHSD"
def attention(q, k, v):
    return jax.nn.softmax(q @ k.swapaxes(2, 3) * 0.25) @ v
"""
PAIR = "def prepare(case):\n    return attention, pull\n"
# Name: a built-in backend or a plugin's source; the case; other cells.
RIGHT = {
    "torch": ("torch-sdpa", {"mask": "causal", "kv_heads": 2, "dtype": "bfloat16"}, {"options": '{"repeat_kv": true}'}),
    "torch-bwd": ("torch-sdpa-math", {"mask": "window:5", "kv_seq": 40, "phase": "bwd", "memory_layout": "bshd"}),
    "torch-features": ("torch-naive", ALL_FEATURES | {"mask": "gap:3", "phase": "fwdbwd", "kv_heads": 2, "kv_seq": 26}),
    "torch-robot": ("torch-naive", ROBOT | {"lse": True, "alibi": True}),
    "torch-flex": ("torch-flex", {"mask": "custom:masks.py:striped", "lse": True}, {"options": '{"compile": "off"}'}),
    "torch-large": ("torch-sdpa", {"seq": 300, "mask": "causal", "phase": "fwdbwd"}),
    "torch-pair": (TORCH + BACKWARD.format(exp="torch.exp", dv=1) + PAIR, {"phase": "bwd"}),
    "jax": ("jax-xla", {"mask": "padding:24:7", "memory_layout": "bhsd"}),
    "jax-features": ("jax-naive", ALL_FEATURES | {"mask": "documents:5:9", "phase": "bwd", "memory_layout": "bhsd"}),
    "jax-large": ("jax-naive", {"seq": 300, "mask": "window:9", "lse": True, "phase": "fwdbwd", "kv_heads": 2}),
    "jax-robot": ("jax-naive", ROBOT),
    "jax-pair": (JAX + BACKWARD.format(exp="jax.numpy.exp", dv=1) + PAIR, {"phase": "bwd", "memory_layout": "bshd"}),
    "numpy": (RIGHT_NUMPY + "if __name__ == '__main__':\n    raise SystemExit", {"dtype": "float16"}),
    "numpy-backward": (RIGHT_NUMPY + BACKWARD.format(exp="np.exp", dv=1) + "backward = pull", {"phase": "fwdbwd"}),
    "views": (RIGHT_NUMPY + "def run(q, k, v):\n    assert q.swapaxes(1, 2).flags.c_contiguous\n"
              "    return attention(q, k, v)", {"memory_layout": "bshd"}),
    "gain": (RIGHT_NUMPY + "def run(q, k, v):\n    assert 2.7 < q.std() < 3.3\n    return attention(q, k, v)",
             {"logit_gain": 3.0}),
    "neighbour": (DECLARED + "import helper\ndef run(q, k, v):\n    return helper.attention(q, k, v)", {}),
    "aliased": (DECLARED + MASKED + "from attnbench import dense_mask as dense\n"
                "def prepare(c):\n    return lambda *x: masked(*x, dense(c))", {"mask": "prefix-lm:9"}),
    "replaced": (DECLARED + MASKED + "import dataclasses\ndef prepare(case):\n"
                 "    seen = attnbench.dense_mask(dataclasses.replace(case, batch=1))\n"
                 "    assert case.mask == 'window:3' and {case.mask: 1}['window:3'] and str(case.mask)[-1] == '3'\n"
                 "    return lambda *x: masked(*x, seen)", {"mask": "window:3"}),
    "rebound": (RIGHT_NUMPY + "def pick(n, sign=-1):\n    return sign ** n\n"
                "def prepare(case, flip=False, *, extra=()):\n    factor = case.heads\n"
                "    for _ in range(2):\n        factor //= 2\n"
                "    def scaled(case):\n        return case * factor * pick(2) * pick(4)\n"
                "    assert flip and extra == [1]\n    return lambda q, k, v: attention(q, k, scaled(v))",
                {}, {"options": '{"flip": true, "extra": [1]}'}),
    "guarded": (RIGHT_NUMPY + "import attnbench\nREADY = []\ndef start():\n    READY.append(1)\n    return True\n"
                "def prepare(case):\n    if not start():\n        raise attnbench.Unsupported(str(READY))\n"
                "    unused = start()\n    attnbench.note(detail=start())\n"
                "    return attention if len(READY) == 3 else None", {}),
    "whole-package": (DECLARED + "from kit import attention as run", {}),
    "whole-clash": (RIGHT_NUMPY + "to_host = attention\nrun = to_host", {}),
    "whole-mask": (DECLARED + MASKED + "def prepare(case):\n    assert case.mask.per_head and not case.mask.per_batch\n"
                   "    return lambda *x: globals()['masked'](*x, attnbench.dense_mask(case))",
                   {"mask": "custom:masks.py:striped"}),
    "whole-robot": (builtin_backends()["torch-naive"].read_text() + "\nHERE = __file__\n", ROBOT),
}  # fmt: skip
WRONG = {"status": "wrong"}
FAULTY = {
    "no-mask": (RIGHT_NUMPY, {"mask": "causal"}, WRONG),
    "dv": (TORCH + BACKWARD.format(exp="torch.exp", dv=1.05) + PAIR, {"phase": "fwdbwd"}, WRONG),
    "gradient-flows": (TORCH + "import attnbench\ndef prepare(case):\n    return lambda *x: attention(*x, "
                       "attnbench.dense_mask(case))", ROBOT | {"mask": "prefix-lm:9", "kv_heads": 4}, WRONG),
    "one-row": (RIGHT_NUMPY + "def run(*x):\n    return attention(*x) * (np.arange(300) != 7)[:, None]", {"seq": 300},
                WRONG | {"reason": "out is zero in 8 of 2,400 rows (row 7); row error 1, limit 8.3e-06"}),
    "cached": (RIGHT_NUMPY + "seen = []\ndef run(*x):\n    seen.append(attention(*x))\n    return seen[0]", {}, WRONG),
    "mutates": (RIGHT_NUMPY + "def run(q, k, v):\n    q *= 2\n    return attention(q / 2, k, v)", {}, WRONG),
    "dtype": (RIGHT_NUMPY + "def run(*x):\n    return attention(*x).astype(float)", {}, WRONG),
    "raises": (RIGHT_NUMPY + "def prepare(case):\n    return 1 // (case.heads - 4)", {}, {"status": "error"}),
    "unset": (RIGHT_NUMPY + "def prepare(case):\n    if case.lse:\n        found = run\n    return found", {},
              {"status": "error"}),
}  # fmt: skip
HOSTILE_CELLS = dict.fromkeys(("reason", "variant", "device", "driver", "versions"), HOSTILE + " coding: utf-7")
HOSTILE_CELLS |= {"status": "error", "options": json.dumps({HOSTILE: [HOSTILE, float("nan")]})}
ECHO = RIGHT_NUMPY + "def prepare(case, **options):\n    print(ascii(options))\n    return attention\n"


def row_of(box, name, backend, case, cells=None):
    plugin = None if backend in builtin_backends() else str(box.folder / box.write(f"{name}.py", backend))
    digest = select_backends([plugin or backend])[0].source.digest
    usual = {"plugin": plugin, "plugin_digest": digest, "device_id": "cpu", "cache": "warm"}
    return make_row(name if plugin else backend, 1000.0, case=SHAPE | case, **usual | (cells or {}))


def repro(box, row, *arguments):
    return invoke("repro", write_rows(box.folder / "rows.csv", row), *arguments)


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """By name: the script, and what it printed."""
    box, elsewhere = Sandbox(tmp_path_factory.mktemp("plugins")), tmp_path_factory.mktemp("upstream")
    for name, source in FILES.items():
        box.write(name, source)
    texts = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(box.folder)
        patch.setattr("attnbench.repro.script._MOST_SCORES", 2**15)  # so that the large case can be small
        for name, subject in (RIGHT | FAULTY | {"hostile": (ECHO, {}, HOSTILE_CELLS)}).items():
            texts[name] = repro(box, row_of(box, f"my-{name}", *subject)).stdout
            (elsewhere / f"{name}-script.py").write_text(texts[name])
    files = [f"{name}-script.py" for name in texts]
    done = subprocess.run([sys.executable, "-c", RUNNER, *files], cwd=elsewhere, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in elsewhere.iterdir()) == sorted(files)
    printed = json.loads(done.stdout)
    return {name: (text, printed[f"{name}-script.py"]) for name, text in texts.items()}


def errors_in(printed):
    return {name: float(error) for name, error in re.findall(r"^(\w+): error (\S+)", printed, re.MULTILINE)}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_plugin_has_small_errors_and_a_time(scripts, name):
    script, printed = scripts[name]
    case, errors = RIGHT[name][1], errors_in(printed)
    assert list(errors) == ["out"] + ["lse"] * ("lse" in case) + ["dq", "dk", "dv"] * ("phase" in case), printed
    assert all(error < (0.02 if "dtype" in case else 1e-4) for error in errors.values()), printed
    assert float(re.search(r"(\S+) ms for each call", printed)[1]) > 0
    assert ("linspace" in script) == name.endswith("large")
    assert ("FILES = {" in script) == name.startswith("whole")
    assert name.startswith("whole") or "attnbench" not in ast.unparse(ast.parse(script))


def test_a_wrong_result_shows(scripts):
    assert errors_in(scripts["no-mask"][1])["out"] > 0.5
    assert errors_in(scripts["one-row"][1])["out"] > 0.5
    errors = errors_in(scripts["dv"][1])
    assert (errors["dv"], errors["dk"]) == pytest.approx((0.05, 0), abs=1e-3)
    errors = errors_in(scripts["gradient-flows"][1])
    assert min(errors["dk"], errors["dv"]) > 0.1 > 1e-4 > errors["dq"]
    first, second = map(errors_in, scripts["cached"][1].split("second call"))
    assert first["out"] < 1e-4 < 0.5 < second["out"]


@pytest.mark.parametrize(
    ("name", "said"),
    [("mutates", "changed its inputs"), ("dtype", "of float64"), ("raises", "ZeroDivision"), ("unset", "UnboundLocal")],
)
def test_other_faults_show(scripts, name, said):
    assert said in scripts[name][1].strip().splitlines()[-1]


@pytest.mark.parametrize(
    "spelling",
    [
        *("none", "causal", "causal-top-left", "window:3", "gap:2", "prefix-lm:5", "padding:9:0:4", "documents:3:4"),
        *("documents:5:bidirectional", "prefix-action:8:2:2:flags=2-3-1-2:pad=0-3"),
    ],
)
@pytest.mark.parametrize("seq", [7, 12, 15])
def test_a_formula_is_its_mask(spelling, seq):
    mask, indices = parse_mask(spelling, seq, 12), np.ix_(range(3), range(2), range(seq), range(12))
    assert np.array_equal(eval(formula(mask), dict(zip("bhij", indices, strict=True))), mask.visible(*indices))


def test_text_stays_text(scripts):
    script, printed = scripts["hostile"]
    assert printed.splitlines()[0] == ascii({HOSTILE: [HOSTILE, float("nan")]})
    assert errors_in(printed)["out"] < 1e-4
    assert "{{ 7 * 7 }}" in " ".join(ast.get_docstring(ast.parse(script)).split())
    assert not has_control_characters(script)


def test_every_built_in_has_a_short_script_with_no_undefined_name(box):
    for name, path in builtin_backends().items():
        features = select_backends([name])[0].source.declared("FEATURES", ())
        hard = ROBOT if "stop_gradient" in features else {"mask": "window:4", "phase": "bwd"}
        hard = hard | {feature: value for feature, value in ALL_FEATURES.items() if feature in features}
        for number, case in enumerate([{"mask": "causal", "dtype": "float16"}, hard]):
            outcome = repro(box, row_of(box, name, name, case, {"device_id": "cuda:0"}))
            assert (outcome.exit_code, outcome.stderr) == (0, ""), path
            assert "attnbench" not in ast.unparse(ast.parse(outcome.stdout))
            assert len(outcome.stdout.splitlines()) < (150 if number == 0 else 250)
            (box.folder / f"{name}-{number}.py").write_text(outcome.stdout)
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821,F811", box.folder]
    done = subprocess.run(lint, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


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
    assert errors_in(alone.stdout)["out"] < 1e-4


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


def test_building_a_script_runs_no_plugin_mask_or_framework(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    box.write("masks.py", "open('ran', 'w')", FILES["masks.py"])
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


@pytest.mark.parametrize(
    ("source", "cells", "said"),
    [
        (DECLARED + "import cloudpickle\nrun = cloudpickle.loads(b'')", {}, "pickled"),
        (RIGHT_NUMPY + "from . import core", {}, "part of a package"),
        (RIGHT_NUMPY, {"plugin": "moved/mine.py"}, "Give PATH/mine.py"),
        (RIGHT_NUMPY, {"mask": "custom:gone.py:rule"}, "cannot read gone.py"),
        (RIGHT_NUMPY + "LAYOUT = 'bhsd'.upper()", {}, "as a literal"),
    ],
)
def test_without_a_script_there_is_still_the_command(box, source, cells, said):
    outcome = repro(box, row_of(box, "mine", source, {}, cells))
    assert outcome.exit_code == 1
    assert outcome.stdout.startswith("attnbench compare --backend")
    assert said in outcome.stderr


@pytest.mark.parametrize("cells", [{"dtype": "float32; import os"}, {"options": "[1]"}, {"seq": 0}, {"phase": None}])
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


def test_out_replaces_no_file(box):
    row = row_of(box, "mine", RIGHT_NUMPY, {})
    with pytest.raises(InputError, match="exists"):
        repro(box, row, "--out", row["plugin"])
    assert (box.folder / "mine.py").read_text() == RIGHT_NUMPY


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
