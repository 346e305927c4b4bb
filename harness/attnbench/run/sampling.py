"""The second step for a job that has passed its check: time it."""

import time
from typing import TypeVar

from attnbench.judge.server import ReferenceServer
from attnbench.run.open_job import OpenJob
from attnbench.runtime.devices.base import Device
from attnbench.runtime.messages import BadCall, DeviceTimes, HostTimes
from attnbench.runtime.worker.server import BackendServer

_SLOWER_THAN_QUEUED = 1.015

Times = TypeVar("Times", DeviceTimes, HostTimes)


def sample(job: OpenJob) -> None:
    """Fills in the findings. Raises Failure if a timed call is wrong."""
    settings, findings = job.pool.settings, job.findings
    on_device = _time_device(job, settings.always_rests)
    may_repeat = not (settings.always_rests or settings.conditions.sustained)
    if may_repeat and findings.health.throttling:
        on_device, may_repeat = _time_device(job, rests=True), False
    findings.shared_device = findings.health.process_count > job.pool.count()
    on_host = _of_right_calls(job, job.ask(BackendServer.time_host))
    if may_repeat and _met_a_slow_spell(on_device, on_host):
        on_device = _time_device(job, rests=True)
    findings.times = on_device, on_host


def _time_device(job: OpenJob, rests: bool) -> DeviceTimes:
    settings = job.pool.settings
    if not settings.conditions.sustained:
        began = time.monotonic()
        settings.device.cool_down()
        job.pool.profile.record(Device.cool_down, time.monotonic() - began, {})
    with settings.device.watch() as job.findings.health:
        times = job.ask(BackendServer.time_device, settings.conditions, rests)
    return _of_right_calls(job, times)


def _of_right_calls(job: OpenJob, times: Times | BadCall) -> Times:
    if isinstance(times, BadCall):
        job.judged(ReferenceServer.explain, f"timed call {times.number}")
        raise AssertionError("an explanation always raises")
    return times


def _met_a_slow_spell(on_device: DeviceTimes, on_host: HostTimes) -> bool:
    """A clock dip can cover all six samples. Queued calls load the device more, so they should be no quicker."""
    queued_ms = on_host.queued_ms
    return on_device.timer != "host" and queued_ms is not None and on_device.time_ms > _SLOWER_THAN_QUEUED * queued_ms
