"""What the tests share."""

import importlib.metadata
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from attnbench.operators.registry import build_case
from attnbench.operators.softmax.inputs import sets
from preloaded import PreloadedCommand, can_fork

ROOT = Path(__file__).resolve().parents[1]
H100 = ROOT / "results/h100"
H200 = ROOT / "results/h200"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = ("--batch", "2", "--heads", "4", "--seq", "48", "--head-dim", "16")
# With these, XLA compiles for a CPU in a fifth of the time. It aborts on a flag that its version does not know.
QUICK_XLA = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
if any(found.version.startswith("0.10.") for found in importlib.metadata.distributions(name="jaxlib")):
    QUICK_XLA["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
_IMPORT_PATH = [str(ROOT / "harness"), str(ROOT / "tests"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
_TIMEOUT_S = 540
_COMMAND = PreloadedCommand()

RIGHT_NUMPY = """
import numpy as np

FRAMEWORK = "numpy"
LAYOUT = "BHSD"

def attention(q, k, v):
    scores = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ v).astype(q.dtype)

run = attention
"""


def make_case(**values):
    usual = {"batch": 1, "heads": 2, "seq": 8, "head_dim": 8, "dtype": "float32", "mask": "none", "phase": "fwd"}
    return build_case(usual | values)


def expect(arrays, case, input_set, seed):
    return sets.input_set(input_set, arrays, case, seed).expectation()


def expectations_of(arrays, case, seed=0):
    """Of all input sets, by name."""
    return {one.name: one.expectation() for one in sets.input_sets(arrays, case, seed)}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, dict.fromkeys(_IMPORT_PATH)))}


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    csv: Path | None = None

    @property
    def table(self):
        return pd.read_csv(self.csv)

    @property
    def rows(self):
        """By backend, where each has one row."""
        return self.table.set_index("backend")


class Sandbox:
    """A folder in which the real command runs, with its own device lock."""

    def __init__(self, folder):
        self.folder = folder
        self.env = _environment() | {"ATTNBENCH_LOCK_DIR": str(folder), "ATTNBENCH_CACHE_DIR": str(folder / "cache")}

    def write(self, name, *sources):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(textwrap.dedent, sources)))
        return name

    def plugin(self, name, source="", base=RIGHT_NUMPY):
        """The options that select it. By default it is a right NumPy plugin, with `source` added."""
        return "--backend", self.write(f"{name}.py", base, source)

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": self.env} | options
        return subprocess.Popen([sys.executable, "-m", "attnbench", *map(str, arguments)], cwd=self.folder, **options)

    def run(self, *arguments, env=None, new_python=False, **options):
        """Forks the preloaded command, unless `new_python`, other variables or Popen's `options` need a new one.

        Forks share their hash seed, so ask for a new one to show that two runs agree on a digest or an order.
        """
        env, usual = env or self.env, _environment()
        if not (new_python or options) and can_fork(env, usual):
            outcome = Outcome(*_COMMAND.run(list(map(str, arguments)), self.folder, env, usual, _TIMEOUT_S))
        else:
            with self.start(*arguments, env=env, **options) as process:
                try:
                    out, err = process.communicate(timeout=_TIMEOUT_S)
                finally:
                    process.kill()
            outcome = Outcome(process.returncode, out, err)
        assert "Traceback" not in outcome.err, outcome.err
        return outcome

    def compare(self, *arguments, out="out.csv", device="cpu", **options):
        outcome = self.run("compare", "--device", device, "--out", out, *arguments, **options)
        outcome.csv = self.folder / out
        return outcome
