"""The records that pass between the coordinator and its workers, as lines of JSON.

A request is a method of a server, so its signature is the contract that mypy checks on both sides. Arguments and
results are JSON's own values, or the records here. A tuple would arrive as a list.
"""

import json
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal

from attnbench.problem.conditions import Conditions
from attnbench.runtime.status import Status

STEADY_WALL = 0.2  # the share of `wall_ms` that may be in doubt without a warning


@dataclass(frozen=True)
class Call:
    method: str
    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Returned:
    result: Any
    stages_s: dict[str, float]  # parts of the request that the profile counts under other stages


@dataclass(frozen=True)
class Raised:
    status: Status
    reason: str
    is_fatal: bool  # the process is of no further use


@dataclass(frozen=True)
class LockWait:
    """Sent during a request, as a wait for the launch lock begins and ends. It does not count against the timeout."""

    is_waiting: bool


@dataclass(frozen=True)
class Wanted:
    """Sent by the judge during a request, to have the kernel called. The reply says whether that gave outputs."""

    what: Literal["call", "outputs again"]
    has_nan: bool = False  # in inputs that cannot affect the result


@dataclass(frozen=True)
class BufferHandle:
    """How another process finds the shared buffer: by the device's handle if there is one, else in the file."""

    nbytes: int
    descriptor: int
    on_device: str | None


@dataclass(frozen=True)
class JobSpec:
    key: str
    case: dict[str, Any]
    options: dict[str, Any]
    launch: str


@dataclass(frozen=True, kw_only=True)
class PluginInfo:
    framework: str
    layout: str
    versions: dict[str, str]
    timer: str
    timer_warning: str | None


@dataclass(frozen=True)
class CallInfo:
    notes: dict[str, list[str]]
    peak_bytes: int | None


@dataclass(frozen=True)
class Pace:
    """What comes before a timed call."""

    least_mhz: float = 0  # it waits for this clock,
    most_wait_s: float = 0  # for this long at most
    rest_s: float = 0
    heat_s: float = 0  # of calls back to back


@dataclass(frozen=True, kw_only=True)
class TimedCall:
    timer: str
    time_ms: float  # by that timer
    wall_ms: float
    computed: bool  # false when the device ran nothing but copies
    launched_singly: str | None  # a kernel that was no part of a graph
    kernel_ms: dict[str, float]
    kernel_count: int
    launches: dict[str, str]  # of those kernels, where the timer can tell
    clock_mhz: float  # as the call began, or 0 where the device's clock cannot be measured
    waited_s: float  # for that clock
    delay_ms: float  # for which other processes may have held it up


@dataclass(frozen=True)
class Caller:
    """Whose timed call is being judged."""

    name: str
    plugin: str  # The digest of its code. Two callers with the same code cannot confirm each other's outputs.
    slack: float  # times the limit
    is_lossy: bool
    mean_error: float = 1.0  # of its result, in its check
    tolerance: float | None = None


# "in full" takes no backend's word for another's rows. "reseeded" gives the kernels a new seed, and cannot be judged.
TurnKind = Literal["usual", "in full", "reseeded"]


@dataclass(frozen=True, kw_only=True)
class DeviceTimes:
    time_ms: float
    time_low_ms: float
    time_high_ms: float
    samples: int
    timer: str
    computed: bool  # false when the device ran nothing but copies
    kernel_ms: dict[str, float]
    launches: dict[str, str]  # of those kernels, where the timer can tell
    kernels_differ: bool


@dataclass(frozen=True, kw_only=True)
class HostTimes:
    wall_ms: float
    wall_width: float  # of its 95% interval, relative to it
    queued_ms: float | None  # None where repeated calls seem to be answered from a cache
    compiled: bool = False  # a compiler ran during the timing
    has_outputs: bool = False  # it needed further calls, and the last one's outputs are in the buffer


@dataclass(frozen=True, kw_only=True)
class CaseInfo:
    buffer: BufferHandle
    flops: int
    moved_bytes: int
    is_weak_check: bool
    output_step: float


@dataclass(frozen=True, kw_only=True)
class Verdict:
    error: float
    error_limit: float
    mean_error: float  # of the result's rows

    @property
    def passes(self) -> bool:
        return self.error <= self.error_limit


@dataclass(frozen=True)
class Differences:
    """The differences between a backend's outputs and the baseline's."""

    output_diff: float
    gradient_diff: float | None


@dataclass(frozen=True)
class FailingCall:
    """One call that shows a kernel to be wrong, whatever was called before it."""

    input_set: str
    outputs: list[str]  # those that are past the limit


@dataclass
class CheckResult:
    verdicts: list[Verdict]  # of each call that was judged
    wrong: str | None = None  # the reason
    cause: str | None = None
    failing_call: FailingCall | None = None
    is_approximate: bool = False
    repeatable: bool | None = None
    ignores_hidden_nan: bool | None = None
    differences: Differences | None = None


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    config: dict[str, Any]
    weights: str | None  # where to load them from. By default they are random.
    layers: int | None  # by default as many as fit
    dtype: str
    batch: int
    seq: int
    trains: bool
    seed: int
    allows_hub_kernels: bool = False  # only for the setting that names one


@dataclass(frozen=True)
class ModelInfo:
    layers: int
    all_layers: int
    versions: dict[str, str]
    has_linear_layers: bool


@dataclass(frozen=True)
class StepTimes:
    step_ms: float
    low_ms: float
    high_ms: float
    samples: int
    idle_ms: float  # the step without its attention
    peak_bytes: int | None
    mean_error: float


Message = Call | Returned | Raised | LockWait | Wanted

_TAG = "__record__"
_RECORDS = {
    kind.__name__: kind for kind in (Conditions, *globals().values()) if isinstance(kind, type) and is_dataclass(kind)
}


def encode(message: Message) -> bytes:
    return json.dumps(message, default=_to_json).encode() + b"\n"


def decode(line: bytes) -> Message:
    return json.loads(line, object_hook=_from_json)


def _to_json(record: object) -> dict[str, Any]:
    if type(record) not in _RECORDS.values():
        raise TypeError(f"a {type(record).__name__} cannot be part of a message")
    return {_TAG: type(record).__name__, **vars(record)}


def _from_json(values: dict[str, Any]) -> object:
    return _RECORDS[values.pop(_TAG)](**values) if _TAG in values else values
