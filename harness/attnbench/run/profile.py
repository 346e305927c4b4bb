"""Where a run's wall-clock time went."""

import collections
import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from attnbench.judge.server import ReferenceServer
from attnbench.runtime.fork_server import ForkServer
from attnbench.runtime.worker.server import BackendServer

Request = Callable[..., object]

# What the coordinator is waiting for during each request. The rest is "waiting".
_STAGES: dict[Request, str] = {
    ForkServer.start: "import",
    ReferenceServer.start: "import",
    BackendServer.start: "import",
    BackendServer.load: "import",
    BackendServer.compile: "compile",
    ReferenceServer.open: "reference",
    ReferenceServer.write_inputs: "transfer",
    BackendServer.open: "transfer",
    BackendServer.run: "check",
    ReferenceServer.check: "check",
    ReferenceServer.explain: "check",
    ReferenceServer.begin_turn: "timing",
    ReferenceServer.further_turns: "timing",
    ReferenceServer.write_turn: "timing",
    ReferenceServer.judge_call: "timing",
    ReferenceServer.end_turn: "timing",
    BackendServer.sample: "timing",
    BackendServer.time_host: "timing",
}
STAGES = ("import", "compile", "reference", "transfer", "check", "timing", "waiting")


class Profile:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._lock = threading.Lock()
        self._stages: collections.defaultdict[str, float] = collections.defaultdict(float)
        self._requests: collections.defaultdict[str, list[float]] = collections.defaultdict(lambda: [0, 0.0])

    def record(self, request: Request, seconds: float, parts: dict[str, float]) -> None:
        """`parts` are the seconds within the request that the worker says belong to other stages."""
        name = request.__qualname__.replace("Server", "").lower()  # such as backend.load
        with self._lock:
            self._requests[name][0] += 1
            self._requests[name][1] += seconds
            self._stages[_STAGES.get(request, "waiting")] += seconds - sum(parts.values())
            for stage, part in parts.items():
                self._stages[stage] += part

    @contextlib.contextmanager
    def in_parallel(self) -> Iterator[None]:
        """The block's wall time is shared between the stages in proportion to their workers' time."""
        before, self._stages, began = self._stages, collections.defaultdict(float), time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                share = (time.monotonic() - began) / (sum(self._stages.values()) or 1)
                for stage, seconds in self._stages.items():
                    before[stage] += seconds * share
                self._stages = before

    def save(self, path: Path) -> None:
        total = time.monotonic() - self._began
        stages = {stage: self._stages[stage] for stage in STAGES}
        stages["waiting"] += total - sum(stages.values())
        profile = {
            "seconds": round(total, 3),
            "stages": {stage: round(seconds, 3) for stage, seconds in stages.items()},
            "requests": {name: {"count": n, "seconds": round(s, 3)} for name, (n, s) in sorted(self._requests.items())},
        }
        with contextlib.suppress(OSError):  # not worth a run
            path.write_text(json.dumps(profile, indent=1) + "\n")
