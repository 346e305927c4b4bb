"""What runs on a node."""

import signal
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnbench.errors import InputError
from attnbench.plan.request import Request
from attnbench.plan.scenario import Scenario
from attnbench.plan.sources import Source
from attnbench.run.comparison import Comparison
from attnbench.run.observer import Observer
from attnbench.runtime.devices import absences


@dataclass(frozen=True)
class Resolved(Source):
    """The scenario as it was read before submitting. Its file may change while jobs wait, and a node may lack a hub."""

    found: Scenario = field(kw_only=True)

    def resolve(self, device_kind: str) -> Scenario:
        return replace(self.found, remarks=[])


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
