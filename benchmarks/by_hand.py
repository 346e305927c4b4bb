"""The baseline of `make bench`: one backend, timed as people do it today, with no check.

    python by_hand.py JOB.json

It loads the same plugin as attnbench does, so the kernels are the same. Everything else is the usual script.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attnbench.operators.registry import build_case
from attnbench.problem.case import Case
from attnbench.problem.storage import slots
from attnbench.runtime import authoring
from attnbench.runtime.bytecode import cache_bytecode_for
from attnbench.runtime.frameworks import open_framework
from attnbench.runtime.worker.plugin import Plugin

_WARM_UP_MS, _REPEAT_MS = 25, 100  # do_bench's defaults


def torch_ms(run: Callable[..., Any], shapes: list[tuple[int, ...]], case: Case, device: str) -> float:
    import torch

    inputs = [torch.randn(shape, dtype=getattr(torch, case.dtype), device=device) for shape in shapes]
    if device == "cpu":
        return like_do_bench(lambda: run(*inputs))
    from triton.testing import do_bench

    return do_bench(lambda: run(*inputs))


def jax_ms(run: Callable[..., Any], shapes: list[tuple[int, ...]], case: Case, device: str) -> float:
    import jax

    keys, jitted = jax.random.split(jax.random.key(0), 3), jax.jit(run)
    inputs = [jax.random.normal(key, shape, case.dtype) for key, shape in zip(keys, shapes, strict=True)]
    return like_do_bench(lambda: jax.block_until_ready(jitted(*inputs)))


def like_do_bench(call: Callable[[], Any]) -> float:
    """One call to compile, five to size the loops, then the warm-up and the repeats."""

    def mean_ms(count: float) -> float:
        times = []
        for _ in range(max(1, int(count))):
            began = time.perf_counter()
            call()
            times.append((time.perf_counter() - began) * 1e3)
        return statistics.mean(times)

    call()
    estimate = mean_ms(5)
    mean_ms(_WARM_UP_MS / estimate)
    return mean_ms(_REPEAT_MS / estimate)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    cache_bytecode_for(job["framework"])  # the same caches for both sides
    framework = authoring.context.framework = open_framework(job["framework"], job["device"])
    plugin = Plugin(Path(job["path"]), job["package"])
    measure = {"torch": torch_ms, "jax": jax_ms}[plugin.framework]
    times = {}
    for case in map(build_case, job["cases"]):
        try:
            framework.configure(case)
            run = plugin.kernel(case, {}).forward
            framework.configure(case)
            shapes = [slots(case, plugin.layout)[name].shape for name in "qkv"]
            times[case.id] = measure(run, shapes, case, job["device"])
        except Exception as error:  # a case that it cannot do; the count shows in the results
            print(f"{job['path']}, case {case.id}: {error!r}")
    Path(job["out"]).write_text(json.dumps(times))


if __name__ == "__main__":
    main()
