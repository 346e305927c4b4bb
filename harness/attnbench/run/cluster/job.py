"""What runs on a node."""

import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attnbench.errors import InputError
from attnbench.operators.registry import build_case
from attnbench.plan.request import Request
from attnbench.plan.scenario import Scenario
from attnbench.plan.sources import CaseSource
from attnbench.plan.workload import CountedCase, Workload
from attnbench.problem.case import properties
from attnbench.run.comparison import Comparison
from attnbench.run.observer import Observer
from attnbench.runtime.devices import absences


@dataclass(frozen=True)
class Resolved(CaseSource):
    """What was read before submitting. Its files may change while jobs wait, and a node may lack a hub."""

    found: Scenario = field(kw_only=True)
    # Each case's properties and weights. The node builds the cases, since a custom mask's code is part of an id.
    entries: list[tuple[dict[str, Any], Any]] = field(kw_only=True)

    @classmethod
    def of(cls, scenario: Scenario, workload: Workload) -> "Resolved":
        return cls(found=scenario, entries=[(properties(entry.case), entry.columns) for entry in workload.entries])

    def resolve(self, device_kind: str, default_dtype: str, seed: int = 0) -> tuple[Scenario, Workload]:
        entries = tuple(CountedCase(build_case(values), **weights) for values, weights in self.entries)
        return self.found, Workload(self.found.name, entries)


def run_shard(request: Request, observer: Observer, device_kind: str, path: Path) -> str | None:
    """Finish the shard's file, or say what is wrong with the request. A job that is stopped leaves no answer."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit would ignore it, and go on to be killed
    try:
        if why := absences().get(device_kind):
            raise InputError(
                f"the job has no {device_kind} device: {why}. Ask for one with --sbatch partition=NAME and "
                "--sbatch gres=gpu:1, or add --device cpu."
            )
        Comparison(request, observer).measure(path, resume=True)
    except InputError as error:
        return str(error)
    except KeyboardInterrupt:
        raise SystemExit("stopped") from None
    return None
