"""What is the same for every row of a run."""

from dataclasses import dataclass
from pathlib import Path

from attnbench.devices.base import Device
from attnbench.planning.plan import Contender


@dataclass(frozen=True, kw_only=True)
class Settings:
    device: Device
    log_folder: Path
    timeout_s: float
    seed: int
    scenario: str = ""
    load: str = "rested"
    cache: str = "cold"
    baseline: Contender | None = None
    timed: bool = True
