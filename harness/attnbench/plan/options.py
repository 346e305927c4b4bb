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
    model: str | None = _option(
        None, "CONFIG", "Take the cases from a model: a Hugging Face config.json, folder or hub name."
    )
    shapes: Path | None = _option(None, "FILE.csv", "Take the cases from a CSV file, with one case in each row.")
    trace: Path | None = _option(
        None, "FILE", "Take the cases from a PyTorch profiler trace, or from a log of serving requests."
    )
    token_budget: int | None = _option(
        None, "N", "With a request log in --trace, the most tokens in one engine step. Default: 8192."
    )
    overrides: Grid = field(default_factory=dict)
    tp: int | None = _option(
        None, "N", "With --model, use one GPU's share of the heads under tensor parallelism over N GPUs."
    )


@dataclass(frozen=True)
class EnvironmentOptions:
    """Which interpreter and libraries each backend gets. Each entry of a list is BACKEND=VALUE."""

    python: Sequence[str] = _option((), "BACKEND=PATH", "Run a backend with another Python interpreter. Repeatable.")
    import_path: Sequence[str] = _option(
        (), "BACKEND=PATH", "Put a folder first on a backend's import path. Repeatable."
    )
    require: Sequence[str] = _option(
        (), "BACKEND=REQUIREMENT", "Add a pip requirement to a backend, or replace one that it declares. Repeatable."
    )
    install: bool = _option(
        False,
        None,
        "Build and cache a separate environment for each backend whose requirements are not installed here.",
    )


@dataclass(frozen=True, kw_only=True)
class MeasurementOptions:
    """How the backends are run."""

    options: Mapping[str, Any] | None = _option(
        None,
        "NAME=VALUE",
        "Set an option of the backends that have it. A list of values gives one variant for each.",
        flag="--option",
    )
    tune: bool = _option(False, None, "Also run each backend with every setting of its tuning grid, as variants.")
    all_variants: bool = _option(False, None, "Also run the scenario's optional variants.")
    device: str | None = _option(
        None,
        DEVICE_METAVAR,
        "The device to run on. compare also takes a comma-separated list, or all, and splits the cases "
        "among them. Default: a GPU if there is one.",
    )
    gpu: str | None = _option(None, "MODEL", "Stop unless the GPU is this model, such as h100, h100-sxm or h200.")
    load: str = _option(
        "rested", "rested|sustained", "Let the GPU rest between timed calls, or keep it under sustained load."
    )
    cache: str | None = _option(
        None, "cold|warm", "Flush the L2 cache before each timed call (cold), or leave it warm. Default: cold on a GPU."
    )
    launch: str = _option(
        "eager", "eager|graph", "Launch each call eagerly, or replay it as a CUDA graph, as inference engines do."
    )
    tolerance: float | None = _option(
        None, "ERROR", "Also time approximate kernels, such as quantised ones, up to this mean relative error."
    )
    timeout_s: float = _option(
        600, "SECONDS", "The time limit for one backend on one case, including compilation.", keyword="timeout"
    )
    seed: int = _option(0, "N", "The seed of the random inputs.")

    def __post_init__(self) -> None:
        if not isinstance(self.device, str | None):
            raise InputError(f"--device {self.device!r}: give a string, such as 'cuda:0'.")
        if not isinstance(self.gpu, str | None):
            raise InputError(f"--gpu {self.gpu!r}: give a string, such as 'h100'.")
        if not (isinstance(self.timeout_s, int | float) and 0 < self.timeout_s < math.inf):
            raise InputError(f"--timeout {self.timeout_s!r}: give a number of seconds above 0.")
        if not (self.tolerance is None or (isinstance(self.tolerance, int | float) and 0 < self.tolerance <= 1)):
            raise InputError(
                f"--tolerance {self.tolerance!r}: give a mean relative error above 0 and up to 1, such as 0.05."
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
