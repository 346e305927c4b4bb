"""What `compare` and `check` share."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from attnbench.coordinator.device_lock import exclusive
from attnbench.coordinator.settings import Settings
from attnbench.coordinator.workers import Workers
from attnbench.errors import InputError
from attnbench.reports.progress import Display

RUNS = Path("results/runs")


@dataclass(frozen=True)
class Common:
    device: str | None
    gpu: str | None
    timeout_s: float
    seed: int
    pythons: list[str]
    import_paths: list[str]

    def __post_init__(self) -> None:
        if not 0 < self.timeout_s < math.inf:
            raise InputError(f"--timeout {self.timeout_s:g}: give a number of seconds above 0.")


def new_run_path(name: str) -> Path:
    """A name under results/runs/ that no other run can take, because its log folder is made here."""
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count(1):
        path = RUNS / f"{stem}{f'-{attempt}' if attempt > 1 else ''}.csv"
        try:
            RUNS.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                log_folder_of(path).mkdir()
                break
        except OSError as error:
            raise InputError(f"cannot write to {RUNS}: {error.strerror}. Run it elsewhere, or give --out.") from None
    return path


def log_folder_of(results: Path) -> Path:
    return results.with_suffix(".logs")


@contextlib.contextmanager
def workers_for(settings: Settings, display: Display) -> Iterator[Workers]:
    with exclusive(settings.device, display.warn), contextlib.closing(Workers(settings)) as workers:
        yield workers
