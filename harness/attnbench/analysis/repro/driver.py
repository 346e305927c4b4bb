"""Calls the kernel, checks it against float64, and times it, with the code that attnbench itself uses."""

import os
import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from attnbench.errors import WrongResult
from attnbench.judge.check import Check
from attnbench.judge.transfer import Transfer
from attnbench.operators.registry import build_case
from attnbench.problem.case import flattened, operator_of
from attnbench.problem.definitions import Tensors
from attnbench.problem.encodings import POISON
from attnbench.problem.storage import shared_bytes
from attnbench.reference.arrays import Arrays, open_arrays
from attnbench.reference.expectation import FullExpectation
from attnbench.runtime import authoring
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.frameworks import FRAMEWORKS, open_framework, worker_environment
from attnbench.runtime.worker.bound_kernel import BoundKernel, Malformed
from attnbench.runtime.worker.plugin import Plugin

MOST_TILES = 256  # of float64 work. Beyond that a sample is checked; float("inf") checks everything.


def main(load_plugin: Callable[[], ModuleType], row: dict[str, Any]) -> None:
    device, case = row["device"], build_case(row["case"])
    os.environ.update(worker_environment(device, os.cpu_count() or 1) | dict(os.environ))
    if row["framework"] in FRAMEWORKS:  # a plugin may ask for its device while it loads
        authoring.context.framework = open_framework(row["framework"], device)
    plugin = Plugin(load_plugin())
    framework = authoring.context.framework = open_framework(plugin.framework, device)
    runtime = open_runtime(device)

    framework.configure(case)
    kernel = plugin.kernel(case, row["options"])
    framework.configure(case)  # `prepare` may have imported a compiler
    bound = BoundKernel(framework, runtime, case, kernel, plugin.layout)
    bound.fill_with_noise()
    if kernel.plan:
        kernel.plan()
    bound.build_program(row["launch"])
    bound.call()
    print("The kernel runs.", flush=True)

    check(bound, plugin.layout, device, row["seed"], row["tolerance"])
    print(f"{case.phase}: {milliseconds(bound):.4g} ms for each call in a loop, on the host's clock")


class LocalKernel:
    """Calls the kernel for the judge, through a buffer on the host."""

    def __init__(self, bound: BoundKernel, layout: str, arrays: Arrays) -> None:
        self._bound, self._arrays, self._memory = bound, arrays, np.empty(shared_bytes(bound.case), np.uint8)
        self._transfer = Transfer(arrays, bound.runtime, flattened(bound.case), self._memory.ctypes.data, layout)

    def call(self, inputs: Tensors, poison: float = POISON) -> Tensors:
        self._transfer.write(inputs, poison)
        self._arrays.release_memory()  # the kernel and the reference take turns with the device's memory
        self._bound.load_inputs(self._memory.ctypes.data)
        self._outputs = self._bound.call()
        self._bound.require_no_stray_write()
        return self.outputs_again()

    def outputs_again(self) -> Tensors:
        self._bound.hand_over(self._outputs, self._memory.ctypes.data)
        self._bound.framework.release_memory()
        self._bound.runtime.release_memory()
        return self._transfer.read()


def check(bound: BoundKernel, layout: str, device: str, seed: int, tolerance: float | None) -> None:
    """Exits if a result is wrong."""
    arrays, warning = open_arrays(device)
    if warning:
        print(f"warning: {warning}. The seed may give other inputs than it gave the row.")
    input_sets = operator_of(bound.case).input_sets(arrays, bound.case, seed, MOST_TILES * arrays.tile_elements)
    checking = Check(input_sets, LocalKernel(bound, layout, arrays), tolerance)
    if not isinstance(checking.first, FullExpectation):
        print("The case is large, so a sample of its rows is checked. Raise MOST_TILES for all.")
    try:
        checking.run()
    except (WrongResult, Malformed) as wrong:
        raise SystemExit(f"wrong: {wrong}") from None
    finally:
        for input_set, verdict in zip(input_sets, checking.verdicts, strict=False):
            print(f"On the input set {input_set.name!r}:")
            for name, (error, limit) in verdict.by_output.items():
                print(f"{name}: error {error:.1e} (limit {limit:.1e})", flush=True)
    print(f"{'approximate' if checking.is_approximate else 'exact'}: mean error {checking.verdicts[0].mean_error:.1e}")
    arrays.release_memory()


def milliseconds(bound: BoundKernel) -> float:
    """The median of five loops of about 20 ms, after one call that tells how long to make them."""
    program, inputs, calls = bound.program, bound.inputs, 1
    times = []
    for _ in range(6):
        states = bound.finish([program.untimed(inputs) for _ in range(calls)])
        most_calls = 100 if states[0] is None else 8  # a state holds the memory of a forward pass
        start = time.perf_counter()
        while len(states) > 1:
            program.timed(inputs, states.pop())
        bound.finish(program.timed(inputs, states.pop()))
        times.append((time.perf_counter() - start) * 1e3 / calls)
        calls = max(1, min(round(20 / times[-1]), most_calls))
    return statistics.median(times[1:])
