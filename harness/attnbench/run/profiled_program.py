"""Runs the user's program for `attnbench profile`, and collects what its recording says."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from attnbench.integrations.recording import whole_program
from attnbench.integrations.recording.workload_file import NO_CALLS

_POLL_S = 0.05
_GRACE_S = 10
_LEAST_STARTUP_S = 60
_OF_LOADERS = "The attention calls in a DataLoader's workers were left out. To record them, set num_workers=0."


@dataclass(frozen=True)
class ProgramOutcome:
    status: int  # as a shell reports it, and 0 if `--seconds` stopped the program
    was_interrupted: bool
    has_recorded: bool  # otherwise the workload's file is as it was
    notes: list[str]
    device_kind: str  # on which its attention ran, or empty if that is not known


def run_recorded(command: list[str], workload: Path, seconds: float | None, any_rank: bool = False) -> ProgramOutcome:
    """`seconds` count from the first attention call, so that a slow start does not use them up."""
    with tempfile.TemporaryDirectory(prefix="attnbench-profile-") as name:
        messages, notes = Path(name), []
        process = subprocess.Popen(command, env=whole_program.environment(workload, messages, seconds, any_rank))
        with _passing_on_signals(process) as received:
            if reason := _wait(process, messages, seconds):
                notes.append(reason)
                _stop(process)
        status = 0 if notes else process.wait()
        said = messages / whole_program.NOTES
        of_loaders = [_OF_LOADERS] * (messages / whole_program.LOADERS).exists()
        if has_recorded := said.exists():
            notes += [*said.read_text(errors="replace").splitlines(), *of_loaders]
        else:
            notes += of_loaders or [NO_CALLS]
        device_kind = device.read_text() if (device := messages / whole_program.DEVICE).exists() else ""
    return ProgramOutcome(128 - status if status < 0 else status, bool(received), has_recorded, notes, device_kind)


def run_beside(command: list[str], seconds: float) -> int:
    """Runs a rank whose recording is not wanted, and stops it when the first rank stops.

    It may fail just before, as it loses that rank. Its status is always 0, or the launcher would end the comparison.
    """
    with tempfile.TemporaryDirectory(prefix="attnbench-profile-") as name:
        run_recorded(command, Path(name, "workload.csv"), seconds, any_rank=True)
    return 0


def _wait(process: subprocess.Popen[bytes], messages: Path, seconds: float | None) -> str | None:
    """Returns why the program must be stopped, or None once it has ended."""
    began, claim = time.monotonic(), messages / whole_program.CLAIMED
    while seconds and process.poll() is None:
        # The process that records may have ended, and its timer with it.
        is_overdue = claim.exists() and time.time() > claim.stat().st_mtime + seconds + _GRACE_S
        if is_overdue or (messages / whole_program.TIME_IS_UP).exists():
            return f"The program was stopped {seconds:g} s after its first attention call."
        patience = _LEAST_STARTUP_S + 5 * seconds
        if time.monotonic() > began + patience and not claim.exists():
            return (
                f"The program was stopped after {patience:g} s without attention. If it starts slowly, raise --seconds."
            )
        time.sleep(_POLL_S)
    process.wait()
    return None


@contextlib.contextmanager
def _passing_on_signals(process: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """The program gets each signal once, and takes as long as it likes, since it may be saving a checkpoint."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        if number != signal.SIGINT or not _is_in_the_foreground():  # the terminal sends Ctrl-C to the program too
            process.send_signal(number)

    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {one: signal.signal(one, pass_on) for one in endings if signal.getsignal(one) != signal.SIG_IGN}
    try:
        yield received
    finally:
        for one, handler in before.items():
            signal.signal(one, handler)


def _is_in_the_foreground() -> bool:
    try:
        with Path(os.ctermid()).open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        left = [root, *root.children(recursive=True)]
        for ending in (signal.SIGTERM, signal.SIGKILL):
            for one in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    one.send_signal(ending)
            _, left = psutil.wait_procs(left, _GRACE_S)
