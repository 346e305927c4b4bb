"""The options of a run. Each is declared once here, and the commands and the Python API are built from these fields.

`import attnbench` reads this module, so it needs only the standard library.
"""

# ruff: noqa: RUF009 (`_option` returns a dataclass field)

import math
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from attnbench.errors import InputError
from attnbench.problem.definitions import Grid
from attnbench.runtime.devices import DEVICE_METAVAR


def _option(default: Any, metavar: str | None, description: str, **spelling: str) -> Any:
    """`keyword` and `flag` give the option's names in Python and on the command line, if the field's name is not it."""
    return field(default=default, metadata={"metavar": metavar, "help": description, **spelling})


@dataclass(frozen=True)
class SourceOptions:
    """Where the cases come from."""

    scenario: str | None = None
    model: str | None = _option(None, "CONFIG", "Cases from a Hugging Face config.json, folder or hub name.")
    shapes: Path | None = _option(None, "FILE.csv", "Cases from a spreadsheet, one a row.")
    trace: Path | None = _option(None, "FILE", "Cases from a PyTorch profiler trace, or from a log of requests.")
    token_budget: int | None = _option(None, "N", "For a log of requests: the tokens in one step. Default: 8192.")
    overrides: Grid = field(default_factory=dict)
    tp: int | None = _option(None, "N", "For --model: one GPU's heads, with tensor parallelism over N GPUs.")


@dataclass(frozen=True)
class EnvironmentOptions:
    """Which interpreter and libraries each backend gets. Each entry of a list is BACKEND=VALUE."""

    python: Sequence[str] = _option((), "BACKEND=PATH", "Run a backend in another interpreter.")
    import_path: Sequence[str] = _option((), "BACKEND=PATH", "Put a folder first on a backend's import path.")
    require: Sequence[str] = _option((), "BACKEND=REQUIREMENT", "Add to or replace what a backend declares.")
    install: bool = _option(False, None, "Download and cache environments where this one cannot serve.")


@dataclass(frozen=True, kw_only=True)
class MeasurementOptions:
    """How the backends are run."""

    options: Mapping[str, Any] | None = _option(
        None, "NAME=VALUE", "For the backends that have this option. A list of values is swept.", flag="--option"
    )
    tune: bool = _option(False, None, "Add each backend's own tuning grid, as variants.")
    all_variants: bool = _option(False, None, "Run the scenario's optional variants too.")
    device: str | None = _option(
        None, DEVICE_METAVAR, "Default: the best one present. compare shares its cases among a comma list, or all."
    )
    gpu: str | None = _option(None, "MODEL", "Refuse any other GPU: h100, h100-sxm, h200, ...")
    load: str = _option("rested", "rested|sustained", "Rest between calls, or keep the GPU busy.")
    cache: str | None = _option(None, "cold|warm", "Flush the cache before each call. Default: cold on a GPU.")
    launch: str = _option("eager", "eager|graph", "Issue each call anew, or replay a captured graph, as engines do.")
    tolerance: float | None = _option(None, "ERROR", "Time lossy kernels too, up to this mean relative error.")
    timeout_s: float = _option(600, "SECONDS", "For one backend on one case, compilation included.", keyword="timeout")
    seed: int = _option(0, "N", "The seed of the inputs.")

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


# By keyword. `compare` takes them all.
OPTIONS: dict[str, Field[Any]] = {
    option.metadata.get("keyword", option.name): option
    for group in (SourceOptions, MeasurementOptions, EnvironmentOptions)
    for option in fields(group)
    if option.metadata
}
# Those that every command that runs backends takes.
COMMON_OPTIONS = ("device", "gpu", "timeout", "seed", *(option.name for option in fields(EnvironmentOptions)))
