"""The whole check of a plugin, in this process. The plugin reads the bytes that a worker would give it."""

import types

import numpy as np
import torch

from attnbench.errors import WrongResult
from attnbench.judge.check import Check
from attnbench.judge.transfer import Transfer
from attnbench.operators.grid import checked_case
from attnbench.operators.registry import OPT_IN
from attnbench.plan.builtin import builtin_backends
from attnbench.problem.case import flattened, operator_of
from attnbench.problem.encodings import POISON
from attnbench.problem.storage import shared_bytes
from attnbench.reference.arrays import Arrays
from attnbench.runtime import authoring
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.frameworks import open_framework
from attnbench.runtime.worker.bound_kernel import BoundKernel
from attnbench.runtime.worker.plugin import Plugin


def case_of(**values):
    lengths = {} if "requests" in values else {"batch": 2, "seq": 40}
    return checked_case({"heads": 4, "kv_heads": 2, "head_dim": 16, "dtype": "float32", **lengths} | values)


def plugin_of(prepare, framework="torch"):
    """It is in BHSD, and claims every feature."""
    module = types.ModuleType("plugin")
    vars(module).update(prepare=prepare, FRAMEWORK=framework, LAYOUT="BHSD", FEATURES=OPT_IN)
    return module


class Local:
    def __init__(self, plugin, case, arrays, options):
        plugin = Plugin(builtin_backends()[plugin] if isinstance(plugin, str) else plugin)
        framework = authoring.context.framework = open_framework(plugin.framework, "cpu")
        authoring.context.notes, runtime = {}, open_runtime("cpu")
        self._memory = np.zeros(shared_bytes(case), np.uint8)
        self._transfer = Transfer(arrays, runtime, flattened(case), self._memory.ctypes.data, plugin.layout)
        self._bound = BoundKernel(framework, runtime, case, plugin.kernel(case, options), plugin.layout)
        self._bound.fill_with_noise()
        if self._bound.kernel.plan:
            self._bound.kernel.plan()
        self._bound.build_program("eager")
        self._bound.call()

    def call(self, inputs, poison=POISON):
        self._transfer.write(inputs, poison)
        self._bound.load_inputs(self._memory.ctypes.data)
        self._bound.hand_over(self._bound.call(), self._memory.ctypes.data)
        return self.outputs_again()

    def outputs_again(self):
        return self._transfer.read()


def fault_of(plugin, case, arrays=None, seed=0, tolerance=None, **options):
    """Returns why the plugin is wrong, or None if it is right."""
    arrays, before = arrays or Arrays(), authoring.context.framework
    operator_of(case).get_ready(case, "cpu")
    try:
        with torch.set_grad_enabled(case.needs_gradients):
            subject = Local(plugin, case, arrays, options)
            Check(operator_of(case).input_sets(arrays, flattened(case), seed), subject, tolerance).run()
    except WrongResult as error:
        return str(error)
    finally:
        authoring.context.framework = before
    return None
