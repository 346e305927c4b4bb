"""The scripts of `attnbench repro`. They really run, in an interpreter that cannot import attnbench."""

import ast
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from attnbench.analysis.repro.formula import formula
from attnbench.plan.backends import select_backends
from attnbench.plan.builtin import builtin_backends
from attnbench.problem.masks import parse_mask
from repro_rows import ALL_FEATURES, DECLARED, ROBOT, STRIPED, TORCH, errors_in, repro, row_of
from stored_rows import HOSTILE, has_control_characters
from support import RIGHT_NUMPY, Sandbox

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
    for name in ("_plugin", "_mask", "helper", "sizes", "kit", "kit.core"):
        sys.modules.pop(name, None)
    if "torch" in sys.modules:
        sys.modules["torch"].set_grad_enabled(True)
        kept.get("_pin", contextlib.ExitStack()).close()
print(json.dumps(printed))
"""
FILES = {
    "masks.py": STRIPED,
    "near.py": "from sizes import WIDTH\ndef near(b, h, i, j):\n    return abs(i - j) < WIDTH\n",
    "sizes.py": "WIDTH = 3\n",
    "helper.py": RIGHT_NUMPY.replace("run = attention", ""),
    "kit/__init__.py": "from .core import attention\n",
    "kit/core.py": RIGHT_NUMPY,
}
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
    "mask-neighbour": (DECLARED + MASKED + "def prepare(case):\n"
                       "    return lambda *x: masked(*x, attnbench.dense_mask(case))", {"mask": "custom:near.py:near"}),
    "whole-mask-neighbour": (DECLARED + MASKED + "def prepare(case):\n"
                             "    return lambda *x: globals()['masked'](*x, attnbench.dense_mask(case))",
                             {"mask": "custom:near.py:near"}),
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


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """By name: the script, and what it printed."""
    box, elsewhere = Sandbox(tmp_path_factory.mktemp("plugins")), tmp_path_factory.mktemp("upstream")
    for name, source in FILES.items():
        box.write(name, source)
    texts = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(box.folder)
        patch.setattr("attnbench.analysis.repro.script._MOST_SCORES", 2**15)  # so that the large case can be small
        for name, subject in (RIGHT | FAULTY | {"hostile": (ECHO, {}, HOSTILE_CELLS)}).items():
            texts[name] = repro(box, row_of(box, f"my-{name}", *subject)).stdout
            (elsewhere / f"{name}-script.py").write_text(texts[name])
    files = [f"{name}-script.py" for name in texts]
    done = subprocess.run([sys.executable, "-c", RUNNER, *files], cwd=elsewhere, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in elsewhere.iterdir()) == sorted(files)
    printed = json.loads(done.stdout)
    return {name: (text, printed[f"{name}-script.py"]) for name, text in texts.items()}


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
        *("band:3:1", "documents:5:bidirectional", "prefix-action:8:2:2:flags=2-3-1-2:pad=0-3"),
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
        features = select_backends([name])[0].source.declared("FEATURES") or ()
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
