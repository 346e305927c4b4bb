"""The sampler's policy, on a model of a GPU whose true times are known."""

import collections
import contextlib
import itertools
import os
import random
from types import SimpleNamespace

import pytest

from attnbench.problem.conditions import Conditions
from attnbench.run.findings import Findings
from attnbench.run.sampling import Sampler
from attnbench.run.series import Series
from attnbench.runtime.devices.base import usable_cores
from attnbench.runtime.devices.cpu import CpuRuntime
from attnbench.runtime.devices.cuda.gpu import Gpu
from attnbench.runtime.messages import HostTimes, TimedCall, Verdict
from attnbench.runtime.worker.server import BackendServer
from support import ROOT

TOP_MHZ = 1980
GPU = Gpu(index=0, name="model", vendor="nvidia", memory_bytes=2**36, top_clock_mhz=TOP_MHZ)


def timed_call(time_ms, clock_mhz=TOP_MHZ, waited_s=0.0, delay_ms=0.0, timer="cupti"):
    others = {"computed": True, "launched_singly": None, "kernel_ms": {}, "kernel_count": 1, "launches": {}}
    return TimedCall(
        timer=timer,
        time_ms=time_ms,
        wall_ms=time_ms,
        clock_mhz=clock_mhz,
        waited_s=waited_s,
        delay_ms=delay_ms,
        **others,
    )


class ModelGpu:
    """`clock` gives its MHz from the seconds that have passed, and a kernel's time follows the clock."""

    def __init__(self, clock):
        self.clock, self.now_s, self.log, self.noise = clock, 0.0, [], random.Random(0)

    def job(self, name, time_ms):
        def ask(request, *arguments):
            self.log.append((request, name))
            if request is BackendServer.time_host:
                return HostTimes(wall_ms=time_ms, wall_width=0.0, queued_ms=time_ms)
            began, pace = self.now_s, arguments[1]
            while self.clock(self.now_s) < pace.least_mhz and self.now_s - began < pace.most_wait_s:
                self.now_s += 0.002
            mhz, waited_s = self.clock(self.now_s), self.now_s - began
            call = timed_call(time_ms * TOP_MHZ / mhz * self.noise.gauss(1, 0.001), mhz, waited_s)
            self.now_s += call.time_ms / 1e3 + 0.003
            return call

        findings = Findings(verdicts=[Verdict(error=0, error_limit=1, mean_error=0)])
        job = SimpleNamespace(
            contender=name,
            backend=SimpleNamespace(found=SimpleNamespace(name=name, path=ROOT / "backends/library/plugin.py")),
        )
        parts = {"job": job, "layout": "BHSD", "failure": None, "findings": findings}
        return Job(ask=ask, pause=int, guarded=contextlib.nullcontext, **parts)


class Job(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


def sampler():
    device = SimpleNamespace(
        sampling_budget_s=60, run_error=GPU.run_error, process_count=int, throttling=lambda mhz: []
    )
    settings = SimpleNamespace(
        device=device, conditions=Conditions("rested", "cold"), always_rests=False, tolerance=None
    )
    return Sampler(SimpleNamespace(settings=settings, count=int, reference=SimpleNamespace(ask=lambda *_: [])))


def sampled(gpu, times_ms, by=None):
    jobs = {name: gpu.job(name, time_ms) for name, time_ms in times_ms.items()}
    (by or sampler()).sample(list(jobs.values()))
    return {name: job.findings for name, job in jobs.items()}


def test_jobs_take_shuffled_turns_and_the_queues_come_last():
    sampled(gpu := ModelGpu(lambda now: TOP_MHZ), dict.fromkeys("abcd", 1.0))
    requests, names = zip(*gpu.log, strict=True)
    turns = [names[start : start + 4] for start in range(0, len(names), 4)]
    assert all(sorted(turn) == list("abcd") for turn in turns)
    assert len(set(turns)) > 2
    assert requests == (BackendServer.sample,) * (len(requests) - 4) + (BackendServer.time_host,) * 4


def test_close_leaders_get_the_most_samples_and_a_far_loser_the_fewest():
    found = sampled(ModelGpu(lambda now: TOP_MHZ), {"first": 1.0, "second": 1.01, "middle": 1.5, "last": 30.0})
    assert [one.times[0].samples for one in found.values()] == [12, 12, 6, 3]


def test_dips_of_the_clock_are_waited_out_or_discarded():
    gpu = ModelGpu(lambda now: 1600 if now % 0.06 < 0.025 else TOP_MHZ)  # it begins in one
    for name, found in sampled(gpu, {"a": 1.0, "b": 2.0}).items():
        assert found.times[0].time_ms == pytest.approx({"a": 1.0, "b": 2.0}[name], rel=0.003)
        assert found.clock_mhz == TOP_MHZ


def test_a_gpu_that_cannot_regain_its_top_clock_is_waited_for_once():
    gpu, one_run = ModelGpu(lambda now: TOP_MHZ if now < 0.005 else 1500), sampler()
    capped = [sampled(gpu, {"a": 1.0, "b": 2.0}, one_run)["a"] for _ in range(10)]
    assert gpu.now_s < 1.2  # the calls alone take half of that
    assert {found.clock_mhz for found in capped} == {1500}
    assert capped[0].times[0].time_low_ms < 1.02 < capped[0].times[0].time_ms  # its interval admits the rested time


def test_the_intervals_of_two_runs_overlap_although_each_run_has_an_error_of_its_own():
    draw = random.Random(0)

    def run(time_ms):
        shared = draw.gauss(1, 0.003)
        return Series([timed_call(time_ms * shared * draw.gauss(1, 0.001)) for _ in range(6)]).figures(GPU, TOP_MHZ)

    def apart(slower):
        return collections.Counter(run(1.0).time_high_ms < run(slower).time_low_ms for _ in range(200))[True]

    assert apart(1.0) <= 3
    assert apart(1.08) == 200


def test_calls_that_other_processes_delayed_are_discarded_or_else_widen_the_interval():
    quiet, delayed = timed_call(10.0, 0, timer="host"), timed_call(20.0, 0, delay_ms=10.0, timer="host")
    sometimes = Series(list(itertools.islice(itertools.cycle([delayed, quiet, delayed]), 12))).figures(GPU, 0)
    assert (sometimes.time_ms, sometimes.samples) == (10, 4)
    always = Series([delayed] * 12).figures(GPU, 0)
    assert always.time_low_ms < 10 < always.time_ms == 20


def test_on_a_busy_cpu_the_few_undelayed_calls_do_not_rank_twins_apart():
    quiet = Series([timed_call(10.0, 0, timer="host")] * 12).figures(GPU, 0)
    cold, delayed = timed_call(15.0, 0, timer="host"), timed_call(50.0, 0, delay_ms=40.0, timer="host")
    assert Series([cold, delayed] * 6).figures(GPU, 0).time_low_ms < quiet.time_high_ms
    assert Series([cold] * 11 + [delayed]).figures(GPU, 0).time_low_ms > quiet.time_high_ms


@pytest.mark.skipif(len(usable_cores()) < 2, reason="needs two cores")
def test_each_turn_starts_on_the_next_core_and_leaves_the_process_all_of_them(monkeypatch):
    cores, usual, given = usable_cores(), os.sched_setaffinity, []
    monkeypatch.setattr(os, "sched_setaffinity", lambda pid, mask: (given.append(tuple(mask)), usual(pid, mask)))
    for turn in range(2):
        CpuRuntime().take_place(turn)
    assert given == [cores[:1], cores, cores[1:2], cores]
