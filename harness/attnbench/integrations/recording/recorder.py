"""Counts and times a program's attention calls. It imports no framework, since the program may have only one."""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from attnbench.errors import InputError, Unsupported, shortened
from attnbench.problem.case import Case

Description = Case | str  # a call's case, whose phase is settled later, or the reason why it has none

# A call is attributed to the innermost frame outside these packages.
_PLUMBING = tuple(
    f"{name}."
    for name in (
        *("", "attnbench", "contextlib", "torch", "jax", "flax", "flash_attn", "xformers", "fla"),
        *("transformers.integrations", "transformers.utils", "transformers.modeling_flash_attention_utils"),
        "diffusers.models.attention_dispatch",
    )
)
_PENDING_EVENTS = 16


class CallKind(NamedTuple):
    description: Description
    backend: str
    place: str
    device_kind: str  # empty for JAX


@dataclass(slots=True)
class PassTimes:
    """The times of the forward or the backward passes of one kind of call."""

    count: int = 0
    timed: int = 0
    first_ms: float = 0
    later_ms: float = 0

    def add_time(self, ms: float) -> None:
        if self.timed:
            self.later_ms += ms
        else:
            self.first_ms = ms
        self.timed += 1

    @property
    def mean_ms(self) -> float | None:
        """The first call loads and compiles kernels, so it counts only if it is the only one."""
        return self.later_ms / (self.timed - 1) if self.timed > 1 else self.first_ms if self.timed else None


@dataclass(slots=True)
class CallTally:
    forward: PassTimes = field(default_factory=PassTimes)
    backward: PassTimes = field(default_factory=PassTimes)
    has_second_derivative: bool = False  # whether a backward pass ran with `create_graph`

    @property
    def total_ms(self) -> float:
        return sum(times.count * (times.mean_ms or 0) for times in (self.forward, self.backward))


class Recorder:
    def __init__(self, path: Path, on_first_call: Callable[[], None]) -> None:
        self.path = path  # of the workload's file
        self.tallies: dict[CallKind, CallTally] = {}
        self.notes: dict[str, None] = {}
        self.started = time.perf_counter()
        self.first_call: float | None = None
        self.overhead_s = 0.0  # our own work between a CPU's calls, which is no part of the program's time
        self.has_hidden_calls = False  # whether calls ran that could not be counted
        self.has_overlaps = False  # whether calls of several threads ran at once
        self._last_end = (0, 0.0)  # the thread of the last call, and when it was counted
        self.compiling_s: Callable[[], float] = lambda: 0.0  # all that torch.compile has taken since the start
        self.compiled_before_s = 0.0  # what it had taken at the first call
        self._on_first_call = on_first_call
        self._pending: collections.deque[tuple[PassTimes, Any, Any]] = collections.deque()

    @property
    def device_kind(self) -> str:
        """The device on which the workload is compared. A GPU goes before the CPU."""
        kinds = {kind.device_kind for kind in list(self.tallies) if not isinstance(kind.description, str)}
        return next((kind for kind in ("cuda", "cpu") if kind in kinds), "")

    def count(self, description: Description, backend: str, began: float, device_kind: str = "") -> CallTally:
        kind = CallKind(description, backend, _place(), device_kind)
        tally = self.tallies.get(kind) or self.tallies.setdefault(kind, CallTally())
        tally.forward.count += 1
        (thread, ended), self._last_end = self._last_end, (threading.get_ident(), time.perf_counter())
        self.has_overlaps |= thread != threading.get_ident() and began < ended
        if self.first_call is None:
            self.first_call, self.compiled_before_s = began, self.compiling_s()
            self._on_first_call()
        return tally

    def add_time(self, times: PassTimes, start: Any, end: Any) -> None:
        """Takes two readings of the host's clock, or two CUDA events. Events are read later, once they have passed."""
        if isinstance(start, float):
            times.add_time(1000 * (end - start))
        elif start is not None and end is not None:
            self._pending.append((times, start, end))
            with contextlib.suppress(IndexError):  # another thread may empty the queue
                while len(self._pending) > _PENDING_EVENTS and self._pending[0][2].query():
                    self._read_oldest()

    def wait_for_the_gpu(self) -> None:
        """Reads the events that are pending now. The program may go on adding more, from another thread."""
        try:
            for _ in range(len(self._pending)):
                self._read_oldest()
        except (IndexError, RuntimeError):  # that thread has read the rest, or one of the program's kernels has failed
            self._pending.clear()

    def _read_oldest(self) -> None:
        times, start, end = self._pending.popleft()
        end.synchronize()
        times.add_time(start.elapsed_time(end))


def described(read: Callable[[], Case]) -> Description:
    """No failure of ours may reach the program."""
    try:
        return read()
    except (Unsupported, InputError) as error:
        return str(error)
    except Exception as error:
        return f"reading the call failed with {type(error).__name__}: {shortened(str(error), 200)}"


def _place() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame and f"{frame.f_globals.get('__name__', '')}.".startswith(_PLUMBING):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}" if frame else ""
