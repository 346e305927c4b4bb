"""What the user asked for, from the command line or from Python."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from attnbench.errors import InputError
from attnbench.plan.provisioning import EnvironmentOptions
from attnbench.plan.shares import Shard
from attnbench.plan.sources import CaseSource


@dataclass(frozen=True, kw_only=True)
class Request:
    source: CaseSource = field(default_factory=CaseSource)
    backends: Sequence[str] = ()
    environment_options: EnvironmentOptions = field(default_factory=EnvironmentOptions)
    options: dict[str, Any] = field(default_factory=dict)  # a list is swept
    tune: bool = False
    all_variants: bool = False
    device: str | None = None
    gpu: str | None = None
    load: str = "rested"
    cache: str | None = None
    launch: str = "eager"
    timeout_s: float = 600
    seed: int = 0
    tolerance: float | None = None
    shard: Shard | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.device, str | None):
            raise InputError(f"--device {self.device!r}: give a string, such as 'cuda:0'.")
        if not isinstance(self.gpu, str | None):
            raise InputError(f"--gpu {self.gpu!r}: give a string, such as 'h100'.")
        if not (isinstance(self.timeout_s, int | float) and 0 < self.timeout_s < math.inf):
            raise InputError(f"--timeout {self.timeout_s!r}: give a number of seconds above 0.")
        if not (self.tolerance is None or (isinstance(self.tolerance, int | float) and 0 < self.tolerance <= 1)):
            raise InputError(
                f"--tolerance {self.tolerance!r}: give a mean relative error above 0 and up to 1, as 0.05."
            )
        if not (isinstance(self.seed, int) and 0 <= self.seed <= 2**31):
            raise InputError(f"--seed {self.seed}: give a whole number from 0 to 2^31.")
