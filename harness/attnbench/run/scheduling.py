"""The policy of parallel compilation, as pure functions: when a job may start, and who gets another worker."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

_SET_UP_S = 2.0  # what a worker's first job may spend on starting its library, which no later job repeats
_LONGEST_SET_UP_S = 7.0  # the same, for a library that imports a compiler and finds no bytecode
_TURN_S = 0.025  # for which a job holds the launch lock, at the least
_HELD_BACK = 1 / 3  # of the processes, at first: it shows only by and by which backends hold a round up
_QUICK_S = 0.1
QUICK_JOBS_AT_ONCE = 3  # They mostly queue for the launch lock, where more of them would delay the compilers.
_BYTES_FOR_EACH_WORKER = 2.5 * 2**30

Key = TypeVar("Key")


@dataclass(frozen=True, kw_only=True)
class Usage:
    """How much of the host one device's processes use, including the reference."""

    cores: int
    device_bytes: int
    free_host_bytes: int
    processes: int  # alive
    busy: int  # starting or compiling
    waiting: int  # those of the busy that wait for their turn on the device, and so need no core
    share_left: float  # of the round's jobs, not yet begun


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """The remaining jobs of one backend that has loaded."""

    jobs: int  # not yet begun
    busy_workers: int
    has_idle_worker: bool
    start_s: float  # what starting a worker took
    current_job_s: float
    has_finished_a_job: bool
    later_jobs_s: Sequence[float]  # the finished jobs that were not their worker's first


def compile_threads(jobs: int, cores: int) -> int:
    """With jobs enough to fill the cores, a compiler's helper processes would add nothing but their imports."""
    return 1 if jobs >= 2 * cores else max(1, cores // 4)


def in_turns(backends: Sequence[Key], free_host_bytes: float, worker_bytes: int) -> list[Sequence[Key]]:
    """The backends whose workers may be alive together, with room left for the reference and for one compiler."""
    size = max(1, int(free_host_bytes // worker_bytes) - 2)
    return [backends[start : start + size] for start in range(0, len(backends), size)]


def may_start(job_bytes: int, running_bytes: Sequence[int], cores: int, device_bytes: int) -> bool:
    """One job for each core, and only as many as leave most of the memory for their scratch space."""
    return not running_bytes or (len(running_bytes) < cores and sum(running_bytes) + job_bytes < device_bytes / 3)


def is_quick(later_jobs_s: Sequence[float]) -> bool:
    return bool(later_jobs_s) and _usual_s(later_jobs_s) < _QUICK_S


def next_to_grow(backlogs: Mapping[Key, Backlog], usage: Usage) -> Key | None:
    """The backend that another worker would help most, if a core is idle and it would repay that worker's start."""
    if usage.busy - usage.waiting >= usage.cores:
        return None
    behind = {backend: backlog for backend, backlog in backlogs.items() if backlog.jobs}
    turns_s = _TURN_S * sum(backlog.jobs for backlog in behind.values())  # the round cannot end sooner
    gains = {
        backend: _gain_s(backlog) - turns_s
        for backend, backlog in behind.items()
        if (backlog.has_idle_worker or _has_room_for_a_process(usage))
        # A long first job may be all set-up, and must not take the room that other backends will need.
        and (backlog.has_finished_a_job or backlog.busy_workers < max(2, usage.cores // len(behind)))
    }
    return max((backend for backend in gains if gains[backend] > 0), key=lambda backend: gains[backend], default=None)


def _has_room_for_a_process(usage: Usage) -> bool:
    most = min(2 * usage.cores, usage.device_bytes / _BYTES_FOR_EACH_WORKER)
    most *= 1 - _HELD_BACK * usage.share_left
    needed_bytes = (usage.busy + 1) * _BYTES_FOR_EACH_WORKER
    return max(usage.processes, usage.busy) < most and usage.free_host_bytes >= needed_bytes


def _gain_s(backlog: Backlog) -> float:
    remaining_s = backlog.jobs * _typical_job_s(backlog) / max(1, backlog.busy_workers)
    return remaining_s - (0.0 if backlog.has_idle_worker else backlog.start_s + _SET_UP_S)


def _typical_job_s(backlog: Backlog) -> float:
    """Until a worker has finished its second job, the current one is the only evidence."""
    if backlog.later_jobs_s:
        return _usual_s(backlog.later_jobs_s)
    return backlog.current_job_s - (0.0 if backlog.has_finished_a_job else _LONGEST_SET_UP_S)


def _usual_s(jobs_s: Sequence[float]) -> float:
    """The slowest may be set-up. A median would miss a backend that compiles for only some of its cases."""
    return statistics.mean(sorted(jobs_s)[:-1] or jobs_s)
