"""Timing a job that has passed its check. Each single call is judged too, and the last of each queue."""

import collections
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from attnbench.problem.conditions import Conditions
from attnbench.runtime.devices.base import HostTimer, Sample
from attnbench.runtime.messages import STEADY_WALL, DeviceTimes, HostTimes
from attnbench.runtime.worker.bound_kernel import BoundKernel
from attnbench.runtime.worker.median import FEWEST_SAMPLES, Estimate, estimate

_MOST_SAMPLES = 384
_TIGHT = 0.01  # sampling stops once the interval is this narrow, relative to the median
_QUEUE_MS = 12  # long beside the one wait that ends a queue
_QUEUE_SLACK = 1.5  # by this much a queue may fall short
_CONFIRMED = 0.1
_MOST_WALLS = 24
_CACHED = 5  # times as fast as a single call, which no warm cache explains
_SHORTEST_QUEUE = 5
_LONGEST_QUEUE = 1000
_QUEUE_STATE_BYTES = 4 << 30
_HEAT_UP_S = 2.0
_LOADED_BUDGET = 3  # times the usual one, since each sample is a queue
_PLANNING_MS = 30


def plan_ms(bound: BoundKernel) -> float | None:
    """Plans, and returns the median time of doing so again, with the wait for any work that it gives the device."""
    if not (plan := bound.kernel.plan):
        return None
    bound.finish(plan())  # the first may load or compile
    times: list[float] = []
    with _no_garbage_collection():
        while len(times) < 3 or (sum(times) < _PLANNING_MS and len(times) < _MOST_SAMPLES):
            started = time.perf_counter()
            bound.finish(plan())
            times.append((time.perf_counter() - started) * 1e3)
    return statistics.median(times)


class WrongCall(Exception):
    """Timing ends at the first."""


class Timing:
    _times: Estimate
    _is_traced: bool

    def __init__(self, bound: BoundKernel, buffer: int, conditions: Conditions, rests: bool) -> None:
        """Without `rests`, they begin only if the samples call for them."""
        self._bound, self._buffer, self._conditions, self._rests = bound, buffer, conditions, rests
        self._queue_length = 2
        self._walls: list[float] = []  # the host's times for the single calls that were sampled
        self._loaded_queues: list[float] = []

    def device_figures(self, timer: HostTimer) -> DeviceTimes:
        samples = self._under_load(timer) if self._conditions.sustained else self._rested(timer)
        self._is_traced = timer.name != HostTimer.name
        self._times, kernel_ms = _estimate(samples), _kernel_medians(samples)
        return DeviceTimes(
            time_ms=self._times.median,
            time_low_ms=self._times.low,
            time_high_ms=self._times.high,
            samples=len(samples),
            timer=timer.name,
            computed=any(sample.computed for sample in samples),
            launched_singly=next((sample.launched_singly for sample in samples if sample.launched_singly), None),
            kernel_ms=kernel_ms,
            launches={name: launch for name in kernel_ms if (launch := timer.launch_of(name))},
            kernels_differ=len({tuple(sorted(name for name, _ in sample.kernels)) for sample in samples}) > 1,
        )

    def host_figures(self) -> HostTimes:
        """A figure that the sampled time confirms needs no further calls. One that the host decides gets several."""
        self._rests = False  # the device idles between these calls as it is, and they are not held to 1%
        wall = self._wall()
        queued_ms = statistics.median(self._queues_ms(wall.median))
        cached = self._looks_cached(queued_ms, self._times.low)
        return HostTimes(wall_ms=wall.median, wall_width=wall.relative_width, queued_ms=None if cached else queued_ms)

    def _wall(self) -> Estimate:
        # Tracing slows each launch a little, so these serve only where launches hardly count.
        if len(self._walls) >= FEWEST_SAMPLES and self._is_confirmed(statistics.median(self._walls)):
            return estimate(self._walls)
        walls = self._host_ms(self._single, FEWEST_SAMPLES)
        while len(walls) < _MOST_WALLS and estimate(walls).relative_width > STEADY_WALL:
            walls += self._host_ms(self._single, len(walls))
        return estimate(walls)

    def _queues_ms(self, wall_ms: float) -> list[float]:
        if self._conditions.sustained:  # the later half of the heating: by now, the card has had time to recover
            return self._loaded_queues[len(self._loaded_queues) // 2 :]
        if self._is_traced and _fills_a_queue(self._times.median) and self._is_confirmed(wall_ms):
            return [wall_ms]
        self._queue_length = _queue_length(wall_ms)
        first = self._full_queue_ms()
        return [first] if self._is_confirmed(first) else [first, *self._host_ms(self._queue, 2)]

    def _rested(self, timer: HostTimer) -> list[Sample]:
        """The first call finds the device rested. If those that follow at once take as long, it needs no rests."""
        if not self._rests and self._bound.runtime.needs_rests:
            samples = self._sampled(timer, self._single, FEWEST_SAMPLES)
            if _estimate(samples).relative_width <= _TIGHT:
                return samples
            self._rests, self._walls = True, []
        return self._until_tight(timer, self._single)

    def _under_load(self, timer: HostTimer) -> list[Sample]:
        """Queues, unless one call fills a queue's time by itself, or the plugin answers repeated calls from a cache."""
        single_ms = min(sample.milliseconds for sample in self._sampled(timer, self._single, 3))
        hot = time.perf_counter() + _HEAT_UP_S
        while time.perf_counter() < hot:
            self._loaded_queues.append(self._full_queue_ms())
        if not _fills_a_queue(single_ms):
            samples = self._until_tight(timer, self._queue)
            if not self._looks_cached(_estimate(samples).median, single_ms):
                return samples
        return self._until_tight(timer, self._single)

    def _until_tight(self, timer: HostTimer, draw: Callable[[HostTimer], int]) -> list[Sample]:
        budget_s = self._bound.runtime.sampling_budget_s * (_LOADED_BUDGET if self._conditions.sustained else 1)
        deadline = time.perf_counter() + budget_s
        samples = self._sampled(timer, draw, FEWEST_SAMPLES)
        while len(samples) < _MOST_SAMPLES and time.perf_counter() < deadline:
            if _estimate(samples).relative_width <= _TIGHT:
                break
            samples += self._sampled(timer, draw, len(samples))
        return samples

    def _is_confirmed(self, host_ms: float) -> bool:
        return abs(host_ms - self._times.median) <= _CONFIRMED * self._times.median

    def _looks_cached(self, queued_ms: float, single_ms: float) -> bool:
        """All but the first of a queue's calls repeat its inputs, and single calls never do.

        A flush or a busy spell can slow single calls as much, so new ones, unflushed, must all be slow too.
        """
        slow_ms = queued_ms * self._queue_length / (1 + (self._queue_length - 1) / _CACHED)
        return single_ms > slow_ms and min(self._host_ms(self._unflushed, FEWEST_SAMPLES)) > slow_ms

    def _full_queue_ms(self) -> float:
        """The time for each call of one queue. A queue that ends too soon is made longer, and run again."""
        while True:
            (call_ms,) = self._host_ms(self._queue, 1)
            if _queue_length(call_ms) <= _QUEUE_SLACK * self._queue_length:
                return call_ms
            self._queue_length = _queue_length(call_ms)

    def _host_ms(self, draw: Callable[[HostTimer], int], count: int) -> list[float]:
        return [sample.milliseconds for sample in self._sampled(HostTimer(), draw, count)]

    def _sampled(self, timer: HostTimer, draw: Callable[[HostTimer], int], count: int) -> list[Sample]:
        with _no_garbage_collection(), timer.recording() as samples:
            calls = [draw(timer) for _ in range(count)]
        return [_for_each_call(sample, n) for sample, n in zip(samples, calls, strict=True)]

    def _single(self, timer: HostTimer) -> int:
        self._walls.append(self._on_new_inputs(timer, flush=self._conditions.cold))
        return 1

    def _unflushed(self, timer: HostTimer) -> int:
        self._on_new_inputs(timer, flush=False)
        return 1

    def _on_new_inputs(self, timer: HostTimer, flush: bool) -> float:
        bound = self._bound
        bound.vary_inputs(self._buffer)
        return self._timed(timer, [bound.program.untimed(bound.inputs)], flush)

    def _queue(self, timer: HostTimer) -> int:
        """Calls issued back to back. In `bwd` each needs a forward pass of its own, so memory can shorten the queue."""
        bound, states = self._bound, []
        bound.vary_inputs(self._buffer)
        free = bound.runtime.free_bytes()
        for _ in range(self._queue_length):
            states.append(bound.program.untimed(bound.inputs))
            if states[-1] is not None and free - bound.runtime.free_bytes() > min(_QUEUE_STATE_BYTES, free // 4):
                break
        calls = len(states)
        self._timed(timer, states, flush=False)
        return calls

    def _timed(self, timer: HostTimer, states: list[Any], flush: bool) -> float:
        """One call for each state. Returns the host's milliseconds."""
        bound, calls = self._bound, len(states)
        timed, inputs = bound.program.timed, bound.inputs
        bound.finish(states)
        if flush:
            bound.runtime.flush_cache()
            bound.runtime.synchronize()
        timer.begin()
        started = time.perf_counter()
        for _ in range(calls - 1):
            timed(inputs, states.pop())
        outputs = bound.finish(timed(inputs, states.pop()))
        seconds = time.perf_counter() - started
        timer.end(lambda: bound.runtime.rest(seconds) if self._rests and not self._conditions.sustained else None)
        if not bound.agrees(outputs, self._buffer):
            raise WrongCall
        del outputs  # only now: freeing is no part of the call
        return seconds * 1e3


def _for_each_call(sample: Sample, calls: int) -> Sample:
    return replace(
        sample, milliseconds=sample.milliseconds / calls, kernels=sample.kernels[: len(sample.kernels) // calls]
    )


def _kernel_medians(samples: list[Sample]) -> dict[str, float]:
    totals: list[dict[str, float]] = []
    for sample in samples:
        totals.append(collections.defaultdict(float))
        for name, milliseconds in sample.kernels:
            totals[-1][name] += milliseconds
    names = dict.fromkeys(name for total in totals for name in total)
    return {name: statistics.median(total.get(name, 0.0) for total in totals) for name in names}


def _estimate(samples: list[Sample]) -> Estimate:
    return estimate([sample.milliseconds for sample in samples])


def _fills_a_queue(call_ms: float) -> bool:
    return call_ms >= _QUEUE_MS / _QUEUE_SLACK


def _queue_length(call_ms: float) -> int:
    return _clamp(_QUEUE_MS / call_ms, _SHORTEST_QUEUE if call_ms < _QUEUE_MS else 2, _LONGEST_QUEUE)


def _clamp(value: float, low: int, high: int) -> int:
    return max(low, min(high, round(value)))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
