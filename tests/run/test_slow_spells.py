"""A row is sampled again if its own queue shows that the samples met a slow spell. The worker here is a script."""

from types import SimpleNamespace

import pytest

from attnbench.problem.conditions import Conditions
from attnbench.run.findings import Findings
from attnbench.run.sampling import sample
from attnbench.run.settings import Settings
from attnbench.runtime.devices import find_device
from attnbench.runtime.messages import HostTimes
from attnbench.runtime.worker.server import BackendServer


class Worker:
    def __init__(self, timer, times_ms, queued_ms):
        self.timer, self.times_ms, self.queued_ms, self.rests = timer, iter(times_ms), queued_ms, []

    def ask(self, request, conditions=None, rests=None):
        if request is BackendServer.time_host:
            return HostTimes(wall_ms=1.0, wall_width=0.0, queued_ms=self.queued_ms)
        self.rests.append(rests)
        return SimpleNamespace(timer=self.timer, time_ms=next(self.times_ms))


@pytest.mark.parametrize(
    ("timer", "load", "queued_ms", "time_ms", "rests"),
    [
        ("cupti", "rested", 0.772, 0.746, [False, True]),  # figures of Flex on an H100
        ("cupti", "rested", 0.790, 0.787, [False]),
        ("cupti", "rested", None, 0.787, [False]),
        ("cupti", "sustained", 0.772, 0.787, [False]),
        ("host", "rested", 0.772, 0.787, [False]),  # a single call's time includes its wait
    ],
)
def test_samples_that_are_slower_than_the_queue_are_taken_again(tmp_path, timer, load, queued_ms, time_ms, rests):
    worker, findings = Worker(timer, [0.787, 0.746], queued_ms), Findings(reference=object())
    settings = Settings(
        device=find_device("cpu"), conditions=Conditions(load, "warm"), log_folder=tmp_path, timeout_s=60, seed=0
    )
    pool = SimpleNamespace(settings=settings, profile=SimpleNamespace(record=lambda *_: None), count=lambda: 1)
    sample(SimpleNamespace(pool=pool, findings=findings, ask=worker.ask))
    assert (findings.times[0].time_ms, worker.rests) == (time_ms, rests)
