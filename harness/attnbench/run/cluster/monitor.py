"""Following the jobs of a run until each has answered, and submitting again those that were stopped."""

import collections
import time
from collections.abc import Callable
from dataclasses import dataclass

from attnbench.errors import InputError
from attnbench.run.cluster.shard_files import ShardFile
from attnbench.run.cluster.slurm import NoAnswer, Slurm
from attnbench.run.observer import Observer

MOST_FRUITLESS_TRIES = 3  # in a row. A try that adds a row does not count, so short time limits still get there.
_QUICKEST_S, _SLOWEST_S = 0.5, 30  # between questions to the controller, which a whole cluster shares
_LONGEST_CANCELLING_S = 60


@dataclass
class _Try:
    file: ShardFile
    rows_before: int
    fruitless_before: int = 0


class JobMonitor:
    def __init__(self, slurm: Slurm, submit: Callable[[list[ShardFile]], list[str]], observer: Observer) -> None:
        self._slurm, self._submit, self._observer = slurm, submit, observer
        self._tries: dict[str, _Try] = {}
        self.refusals: dict[str, str] = {}  # by shard: what its job found wrong
        self.losses: dict[str, str] = {}  # by shard: why it was given up
        self.new_rows = 0

    def run(self, files: list[ShardFile]) -> None:
        began = time.monotonic()
        try:
            self._start([_Try(file, len(file)) for file in files])
            while self._tries:
                time.sleep(min(_SLOWEST_S, max(_QUICKEST_S, (time.monotonic() - began) / 10)))
                self._look()
        except BaseException:
            self._cancel()
            raise

    def _start(self, tries: list[_Try]) -> None:
        jobs = self._submit([attempt.file for attempt in tries])
        self._tries |= zip(jobs, tries, strict=True)
        shards = ", ".join(str(attempt.file.shard) for attempt in tries)
        self._observer.say(f"Submitted job {jobs[0].partition('_')[0]}: shard {shards}")

    def _look(self) -> None:
        try:
            states = self._slurm.queued()  # first, so that a job that ends just now is not taken for lost
        except NoAnswer as error:
            self._observer.warn(f"{error}; still waiting")
            states = dict.fromkeys(self._tries, "unknown")
        for job, attempt in list(self._tries.items()):
            answered = self._slurm.has_answered(job)
            for row in attempt.file.news():
                self.new_rows += 1
                self._observer.row(row)
            if answered or job not in states:
                del self._tries[job]
                if not answered:
                    self._resume(job, attempt)
                elif refusal := self._slurm.answer(job):
                    self.refusals[str(attempt.file.shard)] = refusal
                    self._observer.warn(f"shard {attempt.file.shard} failed: {refusal}")
        if counts := collections.Counter(states[job] for job in self._tries if job in states):
            self._observer.activity("jobs: " + ", ".join(f"{count} {state}" for state, count in counts.items()))

    def _resume(self, job: str, attempt: _Try) -> None:
        file = attempt.file
        fruitless = 0 if len(file) > attempt.rows_before else attempt.fruitless_before + 1
        ending = f"{self._slurm.last_words(job)} (see {self._slurm.log(job)})"
        if fruitless >= MOST_FRUITLESS_TRIES:
            self.losses[str(file.shard)] = f"{fruitless} jobs in a row ended without a new row. The last: {ending}."
            self._observer.warn(f"giving up shard {file.shard}")
            return
        self._observer.warn(f"job {job} was stopped: {ending}; resuming shard {file.shard}")
        try:
            self._start([_Try(file, len(file), fruitless)])
        except InputError as error:  # the other shards go on
            self.losses[str(file.shard)] = str(error)
            self._observer.warn(f"giving up shard {file.shard}")

    def _cancel(self) -> None:
        """Waits, so that the files are complete when they are gathered."""
        deadline = time.monotonic() + _LONGEST_CANCELLING_S
        try:
            self._slurm.cancel()
            while self._slurm.queued() and time.monotonic() < deadline:
                time.sleep(_QUICKEST_S)
        except NoAnswer as error:
            self._observer.warn(f"{error}; look for jobs that are left with squeue, and end them with scancel")
