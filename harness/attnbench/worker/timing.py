"""Timing a job that has passed its check."""

import collections
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from attnbench.devices.base import HostTimer, Sample
from attnbench.median import FEWEST_SAMPLES, estimate
from attnbench.worker.job import Job

_FIRST_SAMPLES = 10
_MOST_SAMPLES = 320
_TIGHT = 0.01  # sampling stops once the interval is this narrow, relative to the median
_QUEUE_S = 0.012  # long beside the one wait that ends a queue; a call slower than this is sampled sparingly
_SHORTEST_QUEUE = 5
_LONGEST_QUEUE = 1000
_QUEUE_STATE_BYTES = 4 << 30
_HEAT_UP_S = 2.0


class Timing:
    def __init__(self, job: Job, area: int, cold: bool, sustained: bool) -> None:
        self._job, self._area, self._cold, self._sustained = job, area, cold, sustained
        self._call_s = self._sampled(HostTimer(), self._single, 1)[0].milliseconds / 1e3
        self._queue_length = _queue_length(self._call_s)

    def device_figures(self, timer: HostTimer) -> dict[str, Any]:
        draw = self._queue if self._sustained else self._single
        if self._sustained:
            hot = time.perf_counter() + _HEAT_UP_S
            while time.perf_counter() < hot:
                self._fit_queue()
        deadline = time.perf_counter() + self._job.runtime.sampling_budget_s
        samples = self._sampled(timer, draw, FEWEST_SAMPLES if self._call_s > _QUEUE_S else _FIRST_SAMPLES)
        while True:
            times = estimate([sample.milliseconds for sample in samples])
            if times.relative_width <= _TIGHT or len(samples) >= _MOST_SAMPLES or time.perf_counter() > deadline:
                break
            samples += self._sampled(timer, draw, len(samples))
        return {
            "time_ms": times.median,
            "time_low_ms": times.low,
            "time_high_ms": times.high,
            "samples": len(samples),
            "timer": timer.name,
            "computed": any(sample.computed for sample in samples),
            **_kernel_figures(samples),
        }

    def host_figures(self) -> dict[str, float]:
        slow = self._call_s * _SHORTEST_QUEUE > _QUEUE_S  # the host's jitter is then nothing beside one call
        walls = self._sampled(HostTimer(), self._single, 1 if slow else _clamp(_QUEUE_S / self._call_s, 3, 15))
        grew = not slow
        while grew:
            grew = self._fit_queue()
        queues = self._sampled(HostTimer(), self._queue, 1 if slow else 3)
        return {
            "wall_ms": statistics.median(sample.milliseconds for sample in walls),
            "queued_ms": statistics.median(sample.milliseconds for sample in queues),
        }

    def _fit_queue(self) -> bool:
        """Lengthen the queue if it ends too soon: a lone call, by which it was sized, is slower than a queued one."""
        before = self._queue_length
        self._queue_length = max(
            before, _queue_length(self._sampled(HostTimer(), self._queue, 1)[0].milliseconds / 1e3)
        )
        return self._queue_length > 1.5 * before

    def _sampled(self, timer: HostTimer, draw: Callable[[HostTimer], int], count: int) -> list[Sample]:
        with _no_garbage_collection(), timer.recording() as samples:
            calls = [draw(timer) for _ in range(count)]
        return [_for_each_call(sample, n) for sample, n in zip(samples, calls, strict=True)]

    def _single(self, timer: HostTimer) -> int:
        job = self._job
        job.vary_inputs(self._area)
        return self._timed(timer, [job.program.untimed(job.inputs)], flush=self._cold)

    def _queue(self, timer: HostTimer) -> int:
        """Calls issued back to back. In `bwd` each needs a forward pass of its own, so memory can shorten the queue."""
        job, states = self._job, []
        job.vary_inputs(self._area)
        free = job.runtime.free_bytes()
        for _ in range(self._queue_length):
            states.append(job.program.untimed(job.inputs))
            if states[-1] is not None and free - job.runtime.free_bytes() > min(_QUEUE_STATE_BYTES, free // 4):
                break
        return self._timed(timer, states, flush=False)

    def _timed(self, timer: HostTimer, states: list[Any], flush: bool) -> int:
        job, calls = self._job, len(states)
        timed, inputs = job.program.timed, job.inputs
        job.finish(states)
        if flush:
            job.runtime.flush_cache()
            job.runtime.synchronize()
        started = time.perf_counter()
        timer.begin()
        for _ in range(calls - 1):
            timed(inputs, states.pop())
        outputs = job.finish(timed(inputs, states.pop()))
        timer.end(lambda: None if self._sustained else job.runtime.rest(time.perf_counter() - started))
        del outputs  # only now: freeing is no part of the call
        return calls


def _for_each_call(sample: Sample, calls: int) -> Sample:
    return Sample(sample.milliseconds / calls, sample.kernels[: len(sample.kernels) // calls], sample.computed)


def _kernel_figures(samples: list[Sample]) -> dict[str, Any]:
    totals: list[dict[str, float]] = []
    for sample in samples:
        totals.append(collections.defaultdict(float))
        for name, milliseconds in sample.kernels:
            totals[-1][name] += milliseconds
    names = dict.fromkeys(name for total in totals for name in total)
    return {
        "kernel_times": {name: statistics.median(total.get(name, 0.0) for total in totals) for name in names},
        "kernels_differ": len({tuple(sorted(name for name, _ in sample.kernels)) for sample in samples}) > 1,
    }


def _queue_length(call_s: float) -> int:
    return _clamp(_QUEUE_S / call_s, _SHORTEST_QUEUE if call_s < _QUEUE_S else 2, _LONGEST_QUEUE)


def _clamp(value: float, low: int, high: int) -> int:
    return max(low, min(high, round(value)))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
