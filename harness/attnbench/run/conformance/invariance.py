"""Whether a request's bits are the same alone and in a batch, and eager and in a graph. It is only reported."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from attnbench.errors import InputError
from attnbench.judge.server import ReferenceServer
from attnbench.operators.grid import checked_case
from attnbench.operators.registry import build_case
from attnbench.plan.plan import Job
from attnbench.problem.case import Case, essentials, operator_of, properties
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import LENGTHS
from attnbench.problem.requests import lengths, spelling_of
from attnbench.run.pool import Pool, spec_of
from attnbench.run.process import Failure
from attnbench.runtime.messages import BufferHandle
from attnbench.runtime.worker.server import BackendServer

IN_A_BATCH, IN_A_GRAPH = "batch invariant", "same bits in a graph"
_ROWS = 128  # batch elements times heads, in a decoding step on a CPU


class BitComparison(NamedTuple):
    question: str  # one of the two above
    case: Case
    is_the_same: bool


def probe_cases(passed: list[Case], overrides: Grid, on_gpu: bool) -> list[Case]:
    """The plainest case of each kind that the backend passed, grown into a batch.

    All cases are of one operator. Lengths that the user gave stay as they are.
    """
    if not passed:
        return []
    times = 4 if on_gpu else 1
    batch, keys, prompt = max(8, _ROWS * times // passed[0].heads), 2048 * times, 256 * times
    rules = operator_of(passed[0]).conformance()
    has_own_lengths = bool(overrides.keys() & {*LENGTHS, "requests"} - {"batch"})
    cases = []
    for alike, sizes in rules.batch_probes(batch, keys, prompt):
        if plain := min(filter(alike, passed), key=rules.is_unusual, default=None):
            affordable = batch * keys * prompt // (4 * rules.context_length(plain) * max(plain.seq, prompt // 4))
            grown = {"batch": max(plain.batch, min(batch, affordable))} if has_own_lengths else sizes
            free = {name: size for name, size in grown.items() if name not in overrides}
            with contextlib.suppress(InputError):
                cases.append(checked_case(essentials(plain) | free))
    return list(dict.fromkeys(cases))


def compare_bits(pool: Pool, job: Job) -> Iterator[BitComparison]:
    """A call that the backend refuses, or that fails, answers nothing: judging it is the suite's work."""
    case, alone = job.case, replace(job, case=_request_of(job.case))
    on_gpu = pool.settings.device.kind != "cpu"
    if case.batch == 1 and not on_gpu:
        return
    with contextlib.suppress(Failure):
        pool.reference.ask(ReferenceServer.close)  # this starts it, if it has died
        buffer = pool.reference.ask(
            ReferenceServer.open_probe, properties(case), properties(alone.case), pool.settings.seed
        )
        layout = _call(pool, job, buffer)
        pool.reference.ask(ReferenceServer.keep_probe, layout)
        if case.batch > 1:
            with contextlib.suppress(Failure):
                _call(pool, alone, buffer, alone=True)
                yield BitComparison(
                    IN_A_BATCH, case, pool.reference.ask(ReferenceServer.probe_is_the_same, layout, True)
                )
        if on_gpu:
            _call(pool, job, buffer, launch="graph")
            yield BitComparison(IN_A_GRAPH, case, pool.reference.ask(ReferenceServer.probe_is_the_same, layout, False))


def _request_of(case: Case) -> Case:
    if not case.requests:
        return build_case(essentials(case) | {"batch": 1})
    q_lens, kv_lens = lengths(case.requests)
    return build_case(essentials(case) | {"requests": spelling_of(q_lens[-1:], kv_lens[-1:])})


def _call(pool: Pool, job: Job, buffer: BufferHandle, alone: bool = False, launch: str = "eager") -> str:
    """Leaves the outputs in the buffer, and returns their layout."""
    worker = next(iter(pool.workers(job.backend)), None) or pool.start(job.backend)
    spec, timeout_s = spec_of(job, pool.settings), pool.settings.timeout_s
    pool.reference.ask(ReferenceServer.write_probe, pool.code[worker].layout, alone)
    worker.call(timeout_s, BackendServer.open, replace(spec, key=f"{spec.key} {launch}", launch=launch), buffer)
    worker.call(timeout_s, BackendServer.run)
    worker.call(timeout_s, BackendServer.close)
    return pool.code[worker].layout
