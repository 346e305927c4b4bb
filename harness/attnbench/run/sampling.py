"""The second step for the jobs of a case that have passed their check: time them in shuffled turns.

Turns give every job the same conditions, whatever the machine does meanwhile. Each turn has fresh inputs, and the judge
sees every output. The queues of calls for `queued_ms` come last, since a burst can lower the GPU's clock.
"""

import functools
import itertools
import math
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from attnbench.errors import Limit
from attnbench.grouping import grouped
from attnbench.judge.server import ReferenceServer
from attnbench.paths import is_builtin_backend
from attnbench.run.open_job import OpenJob
from attnbench.run.pool import Pool
from attnbench.run.process import Failure
from attnbench.run.series import FULL_CLOCK, Series, needing_more
from attnbench.runtime.devices.base import HostTimer
from attnbench.runtime.messages import Caller, Pace, TimedCall, TurnKind
from attnbench.runtime.status import Status
from attnbench.runtime.worker.median import FEWEST_SAMPLES
from attnbench.runtime.worker.server import BackendServer

_SLACK = 2  # times the limit, since a kernel meets many more draws here than in its check
_LOSSY_SLACK = 3  # times its own checked error
_PATIENCE_S = 0.3  # for the dips of one group, beyond the time of its calls
_FIRST_HEAT_S, _HEAT_S = 2.0, 0.15
_REST_S = 0.01
_MANY_PLUGINS = 4  # fewer may be copies of one kernel, and share a fault that the sampled rows have missed
_SLOWER = 1.1  # times its usual time, which a call on unshared inputs must pass to count as slowed
_FAR_SLOWER = 1.5  # is enough in any case, since samples that sometimes hit a cache have a wide interval
_CACHED = 0.6  # of the time on fresh inputs. No warm cache explains repeated calls that are faster still.
_HOST_OVERHEAD_MS = 0.2  # that a single call may have on the host's clock, and a queued one not


class Sampler:
    """One serves a device for the whole run, and learns the clock that the device can hold."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._settings, self._conditions = pool, pool.settings, pool.settings.conditions
        self._draw = random.Random()  # no run repeats another's order or inputs
        self._best_mhz = 0.0

    def sample(self, jobs: list[OpenJob]) -> None:
        """Fills in their findings. A job whose timed call fails is left with that failure."""
        self._series = {job: Series() for job in jobs}
        self._seeds: dict[OpenJob, list[int]] = {job: [] for job in jobs}  # of the inputs of its judged calls
        self._in_doubt: list[OpenJob] = []
        self._reseeded: list[OpenJob] = []  # whose samples are those of `_resample_if_cached`
        self._patience_s = _PATIENCE_S
        is_shared = self._settings.device.process_count() > self._pool.count()
        if self._conditions.sustained:  # each kernel settles at a clock of its own, so they take no turns
            for job in jobs:
                for heat_s in (_FIRST_HEAT_S, *[_HEAT_S] * (FEWEST_SAMPLES - 1)):
                    self._turn([job], functools.partial(self._add_sample, pace=Pace(heat_s=heat_s)))
        else:
            self._take_turns()
        further = self._pool.reference.ask(ReferenceServer.further_turns)
        if "in full" in further and len({job.findings.digest for job in self._running()}) < _MANY_PLUGINS:
            self._turn(self._running(), self._call_for_the_judge, kind="in full")
        if "reseeded" in further:  # judged calls share one seed, so a kernel could keep its random numbers
            self._resample_if_cached(self._running())
        for related in grouped(self._running(), _author_of).values():
            for job in related if len(related) > 1 else ():  # one could read from a file what another has computed
                self._resample_if_cached([job])
        for job in self._running():
            job.findings.shared_device = is_shared
        self._turn(self._running(), self._time_host)
        for job in self._running():
            self._drop_queue_if_cached(job)
        if self._patience_s <= 0:  # it cannot hold its best clock, as under a power cap, so a lower one becomes the aim
            self._best_mhz = statistics.median(call.clock_mhz for one in self._series.values() for call in one.calls)

    def _running(self) -> list[OpenJob]:
        return [job for job in self._series if not job.failure]

    def _take_turns(self) -> None:
        deadline = math.inf
        for turn in itertools.count():
            if turn == FEWEST_SAMPLES:
                deadline = time.monotonic() + self._settings.device.sampling_budget_s * len(self._series)
            if not (jobs := self._running()):
                break
            wanted = needing_more([self._series[job] for job in jobs], self._best_mhz, time.monotonic() < deadline)
            if not any(wanted):
                break
            self._turn([job for job, is_wanted in zip(jobs, wanted, strict=True) if is_wanted], self._add_rested_sample)

    def _turn(
        self, jobs: list[OpenJob], call: Callable[[OpenJob], bool], seed: int | None = None, kind: TurnKind = "usual"
    ) -> None:
        """`call` returns whether it has left outputs to judge."""
        if not (jobs := [job for job in jobs if not job.failure]):
            return
        reference, layout = self._pool.reference, None
        reference.ask(ReferenceServer.begin_turn, seed := seed or self._draw.getrandbits(40), kind)
        for job in self._draw.sample(jobs, len(jobs)):
            if job.layout != layout:
                reference.ask(ReferenceServer.write_turn, layout := job.layout)
            with job.guarded():
                has_outputs = call(job)
                job.pause()
                if has_outputs and kind != "reseeded":
                    self._seeds[job].append(seed)
                    reference.ask(ReferenceServer.judge_call, job.layout, _as_caller(job, self._settings.tolerance))
        wrong = reference.ask(ReferenceServer.end_turn)
        for job in (job for job in jobs if str(job.job.contender) in wrong):
            with job.guarded():
                job.judged(ReferenceServer.explain, str(job.job.contender), f"timed call {len(self._seeds[job])}")
        while self._in_doubt:
            job = self._in_doubt.pop()
            self._turn([job], _hand_over_warm_up, self._seeds[job][-1])

    def _add_rested_sample(self, job: OpenJob) -> bool:
        calls = self._series[job].calls
        rest_s = _REST_S + (calls[-1].wall_ms / 1e3 if calls else 0) if self._settings.always_rests else 0
        if not self._add_sample(job, Pace(FULL_CLOCK * self._best_mhz, self._patience_s, rest_s)):
            return False
        self._best_mhz = max(self._best_mhz, calls[-1].clock_mhz)
        self._patience_s -= calls[-1].waited_s
        if self._patience_s > 0:
            self._patience_s += calls[-1].time_ms / 1e3
        return True

    def _add_sample(self, job: OpenJob, pace: Pace) -> bool:
        if not (call := job.ask(BackendServer.sample, self._conditions.cold, pace, bool(job.findings.repeatable))):
            job.findings.repeatable = False
            self._in_doubt.append(job)
            return False
        if self._conditions.launch == "graph" and call.launched_singly:
            reason = f"{Limit.LIBRARY}: not captured: {call.launched_singly} ran outside the graph"
            raise Failure(Status.UNSUPPORTED, reason)
        self._series[job].calls.append(call)
        return True

    def _call_for_the_judge(self, job: OpenJob) -> bool:
        _extra_call(job, self._conditions.cold)
        return True

    def _resample_if_cached(self, jobs: list[OpenJob]) -> None:
        """Calls them on inputs and seeds that no other turn has had. If all those calls are slower, they count."""
        slower = {job: Series() for job in jobs}

        def call_reseeded(job: OpenJob) -> bool:
            usual = self._series[job].estimate(self._best_mhz)
            call = _extra_call(job, self._conditions.cold)
            least_ms = min(max(usual.high, _SLOWER * usual.median), _FAR_SLOWER * usual.median)
            if call and call.time_ms - call.delay_ms > least_ms:
                slower[job].calls.append(call)
            else:
                del slower[job]
            return True

        for _ in range(FEWEST_SAMPLES):
            self._turn(list(slower), call_reseeded, kind="reseeded")
        resampled = {job: series for job, series in slower.items() if not job.failure}
        self._reseeded += resampled
        self._series |= resampled

    def _time_host(self, job: OpenJob) -> bool:
        series, device, findings = self._series[job], self._settings.device, job.findings
        best_mhz = 0 if self._conditions.sustained else self._best_mhz
        on_device, kept = series.figures(device, best_mhz), series.kept(best_mhz)
        findings.clock_mhz = round(statistics.median(call.clock_mhz for call in kept))
        findings.throttling = device.throttling(findings.clock_mhz)
        walls = [call.wall_ms for call in kept]
        on_host = job.ask(BackendServer.time_host, self._conditions, on_device.time_ms, walls)
        findings.times = on_device, on_host
        return on_host.has_outputs

    def _drop_queue_if_cached(self, job: OpenJob) -> None:
        """A queue repeats its inputs. A flush or a busy spell slows single calls too, so new ones must confirm it."""
        assert job.findings.times
        on_device, on_host = job.findings.times
        overhead_ms = _HOST_OVERHEAD_MS if on_device.timer == HostTimer.name else 0
        fresh: list[TimedCall] = []

        def is_too_fast(single_ms: float) -> bool:
            return (on_host.queued_ms or single_ms) < _CACHED * single_ms - overhead_ms

        def call_unflushed(job: OpenJob) -> bool:
            fresh.extend(filter(None, [_extra_call(job, flush=False)]))
            return True

        if not is_too_fast(on_device.time_ms):
            return
        for _ in range(3):
            self._turn([job], call_unflushed, kind="reseeded" if job in self._reseeded else "usual")
        if fresh and is_too_fast(
            min((call.time_ms if call.computed else call.wall_ms) - call.delay_ms for call in fresh)
        ):
            wall_ms = statistics.median(call.wall_ms for call in self._series[job].calls)
            job.findings.times = on_device, replace(on_host, queued_ms=None, wall_ms=wall_ms)


def _author_of(job: OpenJob) -> str | None:
    """A backend's variants run the same code, and all of the user's plugins may share a helper."""
    found = job.job.backend.found
    return found.name if is_builtin_backend(found.path) else None


def _extra_call(job: OpenJob, flush: bool) -> TimedCall | None:
    """One call on the turn's inputs. It does not wait for the clock, and its warm-up is not compared."""
    return job.ask(BackendServer.sample, flush, Pace(), False)


def _hand_over_warm_up(job: OpenJob) -> bool:
    job.ask(BackendServer.store_outputs_again)
    return True


def _as_caller(job: OpenJob, tolerance: float | None) -> Caller:
    findings, checked = job.findings, job.findings.verdicts[0]
    slack = max(_SLACK, _LOSSY_SLACK * checked.error / checked.error_limit) if findings.is_approximate else _SLACK
    name, plugin = str(job.job.contender), str(findings.digest)
    return Caller(name, plugin, slack, findings.is_approximate, checked.mean_error, tolerance)
