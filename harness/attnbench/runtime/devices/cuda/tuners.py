"""Finds the moments at which an autotuner times a candidate with CUDA events."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from attnbench.runtime.patching import after_import


def timing_within(block: Callable[[], AbstractContextManager[None]]) -> AbstractContextManager[None]:
    """Makes Triton's and Inductor's timers, which the libraries' tuners call too, measure within `block`."""

    def wrap(owner: Any, name: str) -> None:
        if not (timer := getattr(owner, name, None)):  # Inductor's is private, and older releases lack it
            return

        @functools.wraps(timer)
        def time_within(*arguments: Any, **options: Any) -> Any:
            candidate = next(filter(callable, (*arguments, *options.values())))
            candidate()  # the first call compiles, which needs no GPU
            with block():
                return timer(*arguments, **options)

        setattr(owner, name, time_within)

    return after_import(
        {
            "triton.testing": lambda module: wrap(module, "do_bench"),
            "torch._inductor.runtime.benchmarking": lambda module: wrap(
                getattr(module, "InductorBenchmarker", None), "benchmark_gpu"
            ),
        }
    )
