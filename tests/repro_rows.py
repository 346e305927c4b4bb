"""Made-up rows and plugins for the tests of `attnbench repro`."""

import re

from attnbench.plan.backends import select_backends
from attnbench.plan.builtin import builtin_backends
from stored_rows import invoke, make_row, write_rows

SHAPE = {"batch": 2, "heads": 4, "seq": 24, "head_dim": 16}
ROBOT = {"mask": "prefix-action:16:2:4:pad=3-0", "stop_gradient": True, "phase": "fwdbwd", "kv_heads": 1}
ALL_FEATURES = {"scale": 0.4, "softcap": 2.0, "alibi": True, "lse": True, "value_dim": 8, "logit_gain": 2.0}
STRIPED = "STEP = 2\ndef striped(b, h, i, j):\n    return (j <= i) & ((i - j + h) % STEP == 0)\n"
DECLARED = 'import numpy as np\nimport attnbench\nFRAMEWORK = "numpy"\nLAYOUT = "BHSD"\n'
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
    return make_row(name if plugin else backend, 1000.0, case=SHAPE | case, **usual | (cells or {}))


def repro(box, row, *arguments):
    return invoke("repro", write_rows(box.folder / "rows.csv", row), *arguments)


def errors_in(printed):
    return {name: float(error) for name, error in re.findall(r"^(\w+): error (\S+)", printed, re.MULTILINE)}
