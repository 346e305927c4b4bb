"""Progress and warnings, on standard error: a live line on a terminal, plain lines in a log."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from attnbench.results.columns import Row, plain_text
from attnbench.results.wording import case_title, figure, rank_warnings, row_label
from attnbench.runtime.status import Status
from attnbench.ui.terminal.console import console, say

_LOG_PERIOD_S = 10
_MOST_LOGGED_ROWS = 40  # a larger run logs one now and then, and each kind of warning once


class Display:
    """The observer of a run."""

    def __init__(self, log_rows: bool = True) -> None:
        self._console, self._log_rows = console(stderr=True), log_rows
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        """A Slurm job gets a new one, which writes to that job's log."""
        return Display, (self._log_rows,)

    def say(self, text: str) -> None:
        say(text)

    @contextlib.contextmanager
    def progress(self, total_rows: int) -> Iterator[None]:
        self._total, self._done = total_rows, 0
        self._began, self._last_line = time.monotonic(), 0.0
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        # Slow, because drawing takes a core from the calls that are being timed.
        self._bar = Progress(
            *columns, console=self._console, transient=True, refresh_per_second=2, redirect_stdout=False
        )
        self._task = self._bar.add_task("", total=total_rows)
        with self._bar if self._console.is_terminal else contextlib.nullcontext():
            yield

    def activity(self, text: str) -> None:
        self._bar.update(self._task, description=plain_text(text))
        if time.monotonic() - self._last_line > _LOG_PERIOD_S:
            self._log(f"{self._done}/{self._total} {text}" if self._done else text)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._console.print(f"warning: {plain_text(text)}", style="yellow")

    def row(self, row: Row) -> None:
        self._done += 1
        self._total = max(self._total, self._done)  # shrinking a failure adds cases
        self._bar.update(self._task, completed=self._done, total=self._total)
        if not self._log_rows:
            return
        outcome = f"{figure(row['time_ms'], 4)} ms" if row["time_ms"] else row["status"]
        is_small = self._total <= _MOST_LOGGED_ROWS
        if is_small or row["status"] == Status.WRONG or time.monotonic() - self._last_line > _LOG_PERIOD_S:
            self._log(f"{self._done}/{self._total} {row_label(row)}: {outcome} ({case_title(row)})")
        for warning in rank_warnings(row):
            if is_small or warning not in self._warned:
                self.warn(f"{row['backend']}: {warning}")
                self._warned.add(warning)

    def _log(self, text: str) -> None:
        self._last_line = time.monotonic()
        if not self._console.is_terminal:
            self._console.print(f"[{self._last_line - self._began:5.0f}s] {plain_text(text)}")


class OnlyWarnings(Display):
    """Shows only warnings, for a program that starts many short runs and reads their results itself."""

    def progress(self, total_rows: int) -> Any:
        return contextlib.nullcontext()

    def activity(self, text: str) -> None:
        pass

    def row(self, row: Row) -> None:
        pass
