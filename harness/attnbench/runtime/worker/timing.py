"""Timing a kernel that has passed its check. The coordinator asks for one sample at a time."""

import collections
import gc
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median  # bound before any plugin loads, as the clocks are

from attnbench.problem.conditions import Conditions
from attnbench.runtime.clock import perf_counter
from attnbench.runtime.devices.base import HostTimer
from attnbench.runtime.frameworks import Outputs
from attnbench.runtime.messages import STEADY_WALL, HostTimes, Pace, TimedCall
from attnbench.runtime.worker.bound_kernel import BoundKernel
from attnbench.runtime.worker.median import FEWEST_SAMPLES, estimate

_WARM_UP_MS = 20  # a shorter call would feel that another process has just had the caches
_PROBE_PAUSE_S = 0.002
_QUEUE_MS = 6  # long beside the one wait that ends a queue
_QUEUE_SLACK = 1.5  # by this much a queue may fall short
_CONFIRMED = 0.1
_MOST_WALLS = 24
_SHORTEST_QUEUE = 5
_LONGEST_QUEUE = 1000
_QUEUE_STATE_BYTES = 4 << 30
_PLANNING_MS = 30
_MOST_PLANS = 384


def plan_ms(bound: BoundKernel) -> float | None:
    """Plans, and returns the median time of doing so again, with the wait for any work that it gives the device."""
    if not (plan := bound.kernel.plan):
        return None
    bound.finish(plan())  # the first may load or compile
    times: list[float] = []
    with _no_garbage_collection():
        while len(times) < 3 or (sum(times) < _PLANNING_MS and len(times) < _MOST_PLANS):
            started = perf_counter()
            bound.finish(plan())
            times.append((perf_counter() - started) * 1e3)
    return median(times)


class Timing:
    """Each method takes fresh inputs from the shared buffer, and leaves its last call's outputs there for the judge."""

    def __init__(self, bound: BoundKernel, buffer: int, timer: HostTimer) -> None:
        self._bound, self._buffer, self._timer = bound, buffer, timer
        self._compilations = bound.framework.compilations()
        self.outputs: Outputs | None = None  # of the last call that was no sample
        self._fingerprint: list[int] = []  # of the last sample's outputs
        self._turns = itertools.count()
        self._queue_length = 2
        self._loaded_queues: list[float] = []

    def sample(self, flush: bool, pace: Pace, is_repeatable: bool) -> TimedCall | None:
        """One call, which is the first to see these inputs.

        None if the warm-up of a repeatable kernel gave other bits than the last call did. `outputs` then has them.
        """
        bound, runtime, timer = self._bound, self._bound.runtime, self._timer
        runtime.take_place(next(self._turns))
        with _no_garbage_collection():
            self._warm_up(flush, pace.heat_s)
            if is_repeatable and self.outputs and bound.fingerprint(self.outputs) != self._fingerprint:
                return None
            self.outputs = None
            bound.load_inputs(self._buffer)
            state = bound.untimed_state()
            clock_mhz, waited_s = self._await_clock(pace)
            if flush:
                runtime.flush_cache()
                runtime.synchronize()
            with timer.recording() as samples, runtime.interference() as delay_s:
                timer.begin()
                started = perf_counter()
                outputs = bound.finish(bound.program.timed(bound.inputs, state))
                wall_s = perf_counter() - started
                timer.end()
        self._hand_over(outputs)
        self._fingerprint = [] if flush else bound.fingerprint(outputs)
        kernel_ms: dict[str, float] = collections.defaultdict(float)
        for name, milliseconds in samples[0].kernels:
            kernel_ms[name] += milliseconds
        return TimedCall(
            timer=timer.name,
            time_ms=samples[0].milliseconds,
            wall_ms=wall_s * 1e3,
            computed=samples[0].computed,
            launched_singly=samples[0].launched_singly,
            kernel_ms=kernel_ms,
            kernel_count=len(samples[0].kernels),
            launches={name: launch for name in kernel_ms if (launch := timer.launch_of(name))},
            clock_mhz=clock_mhz,
            waited_s=waited_s,
            delay_ms=sum(delay_s) * 1e3,
        )

    def host_times(self, conditions: Conditions, time_ms: float, walls: list[float]) -> HostTimes:
        """`walls` are of the samples. A figure that `time_ms` confirms needs no further calls."""

        def is_confirmed(host_ms: float) -> bool:
            return abs(host_ms - time_ms) <= _CONFIRMED * time_ms

        self._bound.load_inputs(self._buffer)
        self.outputs, self._fingerprint = None, []
        # Tracing slows each launch a little, so the samples' own walls serve only where launches hardly count.
        if not is_confirmed(median(walls)):
            walls = [self._calls_ms(1, conditions.cold) for _ in range(FEWEST_SAMPLES)]
            while len(walls) < _MOST_WALLS and estimate(walls).relative_width > STEADY_WALL:
                walls += [self._calls_ms(1, conditions.cold) for _ in walls]
        wall = estimate(walls)
        if conditions.sustained:  # the later half of the heating, when the clock had settled
            queues = self._loaded_queues[len(self._loaded_queues) // 2 :]
            self._full_queue_ms()  # for the judge, since the heating is judged only if the kernel's bits repeat
        elif time_ms * _QUEUE_SLACK >= _QUEUE_MS and is_confirmed(wall.median):
            queues = [wall.median]  # one call fills a queue
        else:
            self._queue_length = _queue_length(wall.median)
            queues = [self._full_queue_ms()]
            queues += [] if is_confirmed(queues[0]) else [self._calls_ms(self._queue_length) for _ in range(2)]
        if has_outputs := self.outputs is not None:
            self._hand_over(self.outputs)
        self.outputs = None
        return HostTimes(
            wall_ms=wall.median,
            wall_width=wall.relative_width,
            queued_ms=median(queues),
            compiled=self._bound.framework.compilations() != self._compilations,
            has_outputs=has_outputs,
        )

    def _warm_up(self, flush: bool, heat_s: float) -> None:
        """On the last sample's inputs. Before the first sample, the kernel is only heated."""
        hot, self.outputs = perf_counter() + heat_s, None
        while perf_counter() < hot:
            self._loaded_queues.append(self._full_queue_ms())
        if not self._fingerprint:
            self.outputs = None
        elif not (flush or heat_s) and self._bound.last_call_ms < _WARM_UP_MS:
            self._calls_ms(1)

    def _await_clock(self, pace: Pace) -> tuple[float, float]:
        """Returns the clock, and how long it waited for a dip to end."""
        if pace.rest_s:
            time.sleep(pace.rest_s)
        began, waited_s = perf_counter(), 0.0
        while (clock_mhz := self._bound.runtime.clock_mhz()) < pace.least_mhz and waited_s < pace.most_wait_s:
            time.sleep(_PROBE_PAUSE_S)
            waited_s = perf_counter() - began
        return clock_mhz, waited_s

    def _hand_over(self, outputs: Outputs) -> None:
        self._bound.hand_over(outputs, self._buffer)
        self._bound.require_no_stray_write()

    def _full_queue_ms(self) -> float:
        """The time for each call of one queue. A queue that ends too soon is made longer, and run again."""
        while True:
            call_ms = self._calls_ms(self._queue_length)
            if _queue_length(call_ms) <= _QUEUE_SLACK * self._queue_length:
                return call_ms
            self._queue_length = _queue_length(call_ms)

    def _calls_ms(self, count: int, flush: bool = False) -> float:
        """The host's time for each of calls that are issued back to back, with one wait at the end.

        In `bwd` each needs a forward pass of its own, so memory can shorten the queue. A kernel that updates its
        state in place carries it through the queue, as in decoding, so one more call gives outputs that can be judged.
        """
        bound, self.outputs = self._bound, None
        bound.restore_inputs()
        timed, inputs, states = bound.program.timed, bound.inputs, [bound.program.untimed(bound.inputs)]
        free = 0 if states[0] is None else bound.runtime.free_bytes()
        while len(states) < count and not (
            free and free - bound.runtime.free_bytes() > min(_QUEUE_STATE_BYTES, free // 4)
        ):
            states.append(bound.program.untimed(inputs))
        calls = len(bound.finish(states))
        if flush:
            bound.runtime.flush_cache()
            bound.runtime.synchronize()
        with _no_garbage_collection():
            started = perf_counter()
            for _ in range(calls - 1):
                timed(inputs, states.pop())
            self.outputs = bound.finish(timed(inputs, states.pop()))
            call_ms = (perf_counter() - started) * 1e3 / calls
        if calls > 1 and bound.restore_inputs():
            self.outputs = bound.finish(timed(inputs, bound.program.untimed(inputs)))
        return call_ms


def _queue_length(call_ms: float) -> int:
    return max(_SHORTEST_QUEUE if call_ms < _QUEUE_MS / 2 else 2, min(_LONGEST_QUEUE, round(_QUEUE_MS / call_ms)))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
