"""What is the same for every row of a run."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.errors import InputError
from attnbench.plan.plan import Contender
from attnbench.plan.shares import Shard
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row
from attnbench.runtime.devices import cgroup
from attnbench.runtime.devices.base import Device, usable_cores


@dataclass(frozen=True, kw_only=True)
class Settings:
    device: Device
    log_folder: Path
    timeout_s: float
    seed: int
    scenario: str = ""
    conditions: Conditions
    baseline: Contender | None = None
    tolerance: float | None = None
    timed: bool = True
    watching: bool = False  # its cases will come again
    shard: Shard | None = None
    shard_columns: Row = field(default_factory=Row)
    weights: dict[str, Row] = field(default_factory=dict)  # the workload's columns, by the id of the case
    log_prefix: str = ""  # where several devices share the folder

    def __post_init__(self) -> None:
        _given_jobs()  # a bad value is refused before --overwrite empties the file

    @property
    def always_rests(self) -> bool:
        """Returns whether to use the slow way of timing, with which `make bench` compares the usual one."""
        return bool(os.environ.get("ATTNBENCH_ALWAYS_REST"))

    @property
    def jobs(self) -> int:
        """How many workers may import or compile at once."""
        share = len(self.device.cores) / len(usable_cores())  # several devices divide the quota, as they do the cores
        return _given_jobs() or math.ceil(min(len(self.device.cores), share * cgroup.cpu_limit()))


def _given_jobs() -> int | None:
    given = os.environ.get("ATTNBENCH_JOBS", "").strip()
    if given and not (given.isdecimal() and int(given)):
        raise InputError(f"ATTNBENCH_JOBS is {given!r}. Set it to a whole number above 0, or unset it.")
    return int(given) if given else None
