"""Slurm: submitit writes and submits the jobs, and `squeue` tells which are left.

submitit itself would ask `sacct`, which answers only on clusters that keep accounts.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from attnbench.errors import InputError
from attnbench.results.columns import plain_text
from attnbench.run.cluster.parameters import Parameters

_PROGRAMS = ("sbatch", "squeue", "scancel", "srun")
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class NoAnswer(Exception):
    """Slurm's controller did not answer. It may only be busy, so this says nothing about the jobs."""


def require_slurm() -> None:
    for program in _PROGRAMS:
        if not shutil.which(program):
            raise InputError(
                f"--slurm: {program} is not on PATH. Run it on a login node of the cluster, or use --shard I/N and "
                "`attnbench merge` with another scheduler."
            )


class Slurm:
    """The jobs of one folder, which holds their scripts, output and answers."""

    def __init__(self, folder: Path, parameters: Parameters, overruled: Sequence[str]) -> None:
        import submitit

        self._folder = folder.absolute()
        if (text := str(self._folder)) != plain_text(text) or {"%", "\\"} & set(text):
            raise InputError(f"Slurm cannot write to {text}: it has a %, a \\ or a line break. Choose another --out.")
        # Submitted from within an array, a single job would take that array's id for its own.
        self._hidden = [*overruled, "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"]
        self._jobs: dict[str, Any] = {}
        self._executor = submitit.SlurmExecutor(self._folder)
        self._executor.update_parameters(
            time=None,  # the partition's, and not submitit's five minutes
            wckey=None,
            use_srun=False,  # some releases of srun do not inherit the job's cores
            stderr_to_stdout=True,
            additional_parameters={key.replace("-", "_"): value for key, value in parameters.items()},
        )

    def submit(self, work: Callable[..., str | None], calls: Sequence[tuple[Any, ...]]) -> list[str]:
        """Submits the jobs as one array, and returns their ids."""
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        # An interrupt waits, or a job could be queued that we do not know of.
        with _without_variables(self._hidden), _interrupts_deferred():
            try:
                jobs = self._executor.map_array(work, *zip(*calls, strict=True))
            except (FailedJobError, FailedSubmissionError) as error:
                raise InputError(
                    f"Slurm refused the jobs: {str(error).strip()}. Set what it needs with --sbatch."
                ) from None
            self._jobs |= {job.job_id: job for job in jobs}
        return [job.job_id for job in jobs]

    def queued(self) -> dict[str, str]:
        """The state of each of the folder's jobs that may still write, whichever run submitted it."""
        lines = _ask("squeue", "--noheader", "--all", "--array", f"--user={os.getuid()}", "--format=%i %T %r")
        files, states = self._files(), {}
        for job, state, reason in (line.split(maxsplit=2) for line in lines if len(line.split()) > 2):
            if f"{job}_submitted.pkl" in files and f"{job}_0_result.pkl" not in files:
                states[job] = state.lower() + (f" ({reason})" if state == "PENDING" and reason != "None" else "")
        return states

    def has_answered(self, job: str) -> bool:
        return self._jobs[job].paths.result_pickle.name in self._files()

    def answer(self, job: str) -> str | None:
        from submitit.core.utils import FailedJobError

        try:
            return self._jobs[job].result()
        except FailedJobError:
            return f"{self.last_words(job)} (see {self.log(job)})"

    def log(self, job: str) -> Path:
        return self._jobs[job].paths.stdout

    def last_words(self, job: str) -> str:
        try:
            return self.log(job).read_text(errors="replace").strip().rpartition("\n")[2]
        except OSError:
            return "it left no log; do the nodes share this folder?"

    def cancel(self) -> None:
        if arrays := {job.partition("_")[0] for job in self._jobs if not self.has_answered(job)}:
            _ask("scancel", "--quiet", *sorted(arrays))

    def _files(self) -> set[str]:
        """Lists the folder, because a network file system may cache that a name was absent."""
        return {path.name for path in self._folder.iterdir()} if self._folder.is_dir() else set()


def _ask(*command: str) -> list[str]:
    # A user's default filters would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=environment
    )
    if done.returncode:
        raise NoAnswer(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout.splitlines()


@contextlib.contextmanager
def _without_variables(names: list[str]) -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    caught: list[int] = []
    handlers = {ending: signal.signal(ending, lambda number, _: caught.append(number)) for ending in _ENDINGS}
    try:
        yield
    finally:
        for ending, handler in handlers.items():
            signal.signal(ending, handler)
        if caught:
            signal.raise_signal(caught[0])
