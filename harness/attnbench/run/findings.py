"""What is known about a job so far."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from attnbench.runtime.messages import CaseInfo, DeviceTimes, Differences, FailingCall, HostTimes, Verdict


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(slots=True)
class Findings:
    """It is filled in as a job runs, so that a failed row keeps what was found before the failure."""

    started_at: str = field(default_factory=now)
    digest: str | None = None  # of the code in the worker
    is_approximate: bool = False
    cause: str | None = None  # of a wrong result
    failing_call: FailingCall | None = None
    setup_s: float | None = None
    plan_ms: float | None = None
    reference: CaseInfo | None = None
    notes: dict[str, list[str]] = field(default_factory=dict)  # the plugin's, by column
    verdicts: list[Verdict] = field(default_factory=list)
    differences: Differences | None = None
    repeatable: bool | None = None
    ignores_hidden_nan: bool | None = None
    peak_bytes: int | None = None  # of the last call, which comes after all lazy set-up
    times: tuple[DeviceTimes, HostTimes] | None = None
    clock_mhz: int = 0  # where it is not known
    throttling: list[str] = field(default_factory=list)
    shared_device: bool = False
