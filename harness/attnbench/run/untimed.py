"""A run that only checks, and keeps its rows in memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from attnbench.plan.plan import Job
from attnbench.results.columns import Row
from attnbench.run.device_lock import exclusive
from attnbench.run.pool import Workers
from attnbench.run.rounds import Run
from attnbench.run.settings import Settings
from attnbench.runtime.devices.base import Device
from attnbench.ui.terminal.progress import Display


@contextlib.contextmanager
def untimed_run(
    device: Device, logs: Path, rows: dict[Job, Row], *, total: int, timeout_s: float, seed: int
) -> Iterator[tuple[Run, Workers]]:
    """Each row goes into `rows` as it is known, so an interrupt loses none."""
    settings = Settings(device=device, log_folder=logs.absolute(), timeout_s=timeout_s, seed=seed, timed=False)
    with (
        Display(total, for_timing=False) as display,
        exclusive([device], display.warn),
        contextlib.closing(Workers(settings)) as workers,
    ):

        def keep(job: Job, row: Row) -> None:
            rows[job] = row
            display.row(row)

        yield Run(workers, display, keep), workers
