"""Made-up rows and plugins for the tests of `attnbench repro`, and running its scripts."""

import contextlib
import io
import os
import re
import subprocess
import sys

from attnbench.plan.backends import select_backends
from attnbench.plan.builtin import builtin_backends
from stored_rows import invoke, make_row, write_rows

SHAPE = {"batch": 2, "heads": 4, "seq": 24, "head_dim": 16}
DECLARED = 'import numpy as np\nimport attnbench\nFRAMEWORK = "numpy"\nLAYOUT = "BHSD"\n'
MASKED = """
def masked(q, k, v, seen):
    scores = np.where(seen, q @ k.swapaxes(2, 3) * 0.25, -1e30)
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * seen
    return weights / weights.sum(-1, keepdims=True).clip(1e-30) @ v
"""
TORCH = """
import torch
FRAMEWORK = "torch"
LAYOUT = "BHSD"
attention = torch.nn.functional.scaled_dot_product_attention
"""


def row_of(box, name, backend, case, cells=None):
    plugin = None if backend in builtin_backends() else str(box.folder / box.write(f"{name}.py", backend))
    digest = select_backends([plugin or backend])[0].source.digest
    usual = {"plugin": plugin, "plugin_digest": digest, "device_id": "cpu", "cache": "warm"}
    return make_row(
        name if plugin else backend,
        1000.0,
        case={n: x for n, x in (SHAPE | case).items() if x is not None},
        **usual | (cells or {}),
    )


def repro(box, row, *arguments):
    return invoke("repro", write_rows(box.folder / "rows.csv", row), *arguments)


def run_alone(box, script, *folders, without=()):
    """In a folder of its own, where importing attnbench or any of `without` fails."""
    for name in ("attnbench", *without):
        box.write(f"hidden/{name}.py", f"raise ModuleNotFoundError('no {name} here', name={name!r})")
    (folder := box.folder / "upstream").mkdir(exist_ok=True)
    (folder / "bug.py").write_text(script)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [box.folder / "hidden", *folders]))}
    done = subprocess.run([sys.executable, "bug.py"], cwd=folder, env=env, capture_output=True, text=True)
    assert [path.name for path in folder.iterdir()] == ["bug.py"]
    return done


def run_here(script):
    """Like `run_alone`, but in this process, where the libraries are already loaded."""
    assert not re.search(r"(import|from) attnbench", script)
    with contextlib.redirect_stdout(printed := io.StringIO()):
        try:
            exec(compile(script, "bug.py", "exec"), {})
        except SystemExit as stop:
            return subprocess.CompletedProcess([], 1, printed.getvalue(), str(stop))
    return subprocess.CompletedProcess([], 0, printed.getvalue(), "")


def errors_in(printed):
    """The worst for each output."""
    found = [(name, float(error)) for name, error in re.findall(r"^(\w+): error (\S+)", printed, re.MULTILINE)]
    return {name: max(error for other, error in found if other == name) for name, _ in found}


def assert_right(done, outputs=("out",), limit=1e-4):
    assert done.returncode == 0, done.stderr
    errors = errors_in(done.stdout)
    assert list(errors) == list(outputs)
    assert max(errors.values()) < limit
    assert float(re.search(r"(\S+) ms for each call", done.stdout)[1]) > 0
