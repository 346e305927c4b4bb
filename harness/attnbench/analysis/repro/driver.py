"""Calls the kernel, checks it against float64, and times it, with the code that attnbench itself uses."""

import os
import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from attnbench.problem.case import build_case
from attnbench.problem.storage import shared_bytes
from attnbench.problem.tensors import outputs_of
from attnbench.reference.arrays import open_arrays
from attnbench.reference.diagnosis import diagnose
from attnbench.reference.expectation import Expectation
from attnbench.reference.input_sets import input_sets
from attnbench.reference.lossy import why_not_lossy
from attnbench.reference.sample import sample, sampled_verdicts
from attnbench.reference.transfer import Transfer
from attnbench.runtime import authoring
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.frameworks import FRAMEWORKS, open_framework, worker_environment
from attnbench.runtime.worker.bound_kernel import BoundKernel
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


def check(bound: BoundKernel, layout: str, device: str, seed: int, tolerance: float | None) -> None:
    """Exits if a result is wrong."""
    case, runtime = bound.case, bound.runtime
    arrays, warning = open_arrays(device)
    if warning:
        print(f"warning: {warning}. The seed may give other inputs than it gave the row.")
    memory = np.empty(shared_bytes(case), np.uint8)
    address = memory.ctypes.data
    transfer = Transfer(arrays, runtime, case, address)
    parts = sample(case, MOST_TILES * arrays.tile_elements)
    usual_error = 0.0

    for number, (set_name, input_set) in enumerate(input_sets(case).items()):
        print(f"On the input set {set_name!r}:", flush=True)
        inputs, strictness = input_set.draw(arrays, case, seed), input_set.strictness(case)
        transfer.write(inputs, layout)
        arrays.release_memory()  # the kernel and the reference take turns with the device's memory
        bound.load_inputs(address)
        bound.hand_over(bound.call(), address)
        if stray_write := bound.stray_write():
            raise SystemExit(f"wrong: {stray_write}")
        bound.framework.release_memory()
        runtime.release_memory()
        outputs = transfer.read(tensor.name for tensor in outputs_of(case))

        if parts:
            verdicts = sampled_verdicts(arrays, case, inputs, outputs, parts, strictness)
        else:
            expectation = Expectation(arrays, case, inputs, strictness)
            verdicts = {name: expectation.verdict(name, value) for name, value in outputs.items()}
        for name, (error, limit) in verdicts.items():
            print(f"{name}: error {error:.1e} (limit {limit:.1e})", flush=True)
        wrong = [name for name, (error, limit) in verdicts.items() if error > limit]
        if tolerance and not parts:
            mean = float(expectation.row_errors("out", outputs["out"]).mean())
            usual_error = mean if set_name == "random" else usual_error
            if why_not := why_not_lossy(expectation, outputs, set_name, np.inf if number else tolerance, usual_error):
                raise SystemExit(f"wrong: {why_not}")
            print(f"{'approximate' if wrong else 'exact'}: mean error {mean:.1e}")
        elif wrong and not tolerance:
            why = [f"{', '.join(wrong)} past the limit"] if parts else diagnose(expectation, outputs)
            raise SystemExit(f"wrong: {': '.join(filter(None, why))}")
        if parts:
            skipped = ", ".join([*(name for name in outputs if name not in verdicts), "the other input sets"])
            skipped += ", the tolerance" * bool(tolerance)
            print(f"The case is large, so that was a sample. Not checked: {skipped}. Raise MOST_TILES for all.")
            break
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
