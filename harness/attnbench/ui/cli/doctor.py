"""`attnbench doctor`: each backend really runs one small case, since many faults show only at the first call."""

import platform
import sys

from attnbench.operators.grid import expand
from attnbench.paths import log_folder_of, new_run_path, short_path
from attnbench.plan.backends import select_backends
from attnbench.plan.options import EnvironmentOptions
from attnbench.plan.plan import Contender, Job
from attnbench.plan.provisioning import assign, provide
from attnbench.plan.variants import Variant
from attnbench.results.columns import Row
from attnbench.run.untimed import untimed_run
from attnbench.runtime.devices import absences, find_device
from attnbench.runtime.devices.base import Device
from attnbench.runtime.messages import PluginInfo
from attnbench.runtime.status import Status
from attnbench.ui.terminal.console import console, print_line, tabulate
from attnbench.ui.terminal.progress import Display

_TIMEOUT_S = 300
_CLOCKS = {"cupti": "cupti: the time for which the GPU is busy", "host": "host: the host's clock"}


def run_doctor(selectors: list[str], device_spelling: str | None, environment_options: EnvironmentOptions) -> int:
    device = find_device(device_spelling)
    backends = select_backends(selectors or ["*"])
    assign(backends, environment_options)
    display = Display(log_rows=False)
    device.vet(display.warn)
    provide(backends, device, environment_options.install, display.say)
    (case,) = expand([{"heads": [2], "seq": [256]}], "float32" if device.kind == "cpu" else "float16")
    jobs = [Job(case, Contender(backend, Variant())) for backend in backends if backend.runs_on(device.kind)]
    logs = log_folder_of(new_run_path("doctor"))
    rows: dict[Job, Row] = {}
    with untimed_run(device, logs, rows.__setitem__, display, total=len(jobs), timeout_s=_TIMEOUT_S, seed=0) as (
        run,
        pool,
    ):
        run.run(jobs)

    tabulate(("", ""), _facts(device, list(pool.loaded.values())))
    lines = []
    for job in jobs:
        row, cached = rows[job], job.backend.environment.cached_python
        fine = f"{row['versions']}{f' (in {short_path(cached)})' if cached else ''}"
        lines.append((row["backend"], str(row["status"]), row["reason"] or fine))
    for backend in backends:
        if not backend.runs_on(device.kind):
            lines.append((backend.name, "elsewhere", f"it needs {' or '.join(backend.devices)}"))
    print_line()
    tabulate(("backend", "state", ""), lines)
    working = sum(map(_can_run, rows.values()))
    console().print(f"\n{working} of {len(jobs)} backends for this device can run. Logs: {logs}")
    return 0 if jobs and working == len(jobs) else 1


def _can_run(row: Row) -> bool:
    """A backend that loads and only declines this one case is healthy."""
    return row["status"] == Status.OK or (row["status"] == Status.UNSUPPORTED and bool(row["framework"]))


def _facts(device: Device, loaded: list[PluginInfo]) -> list[tuple[str, str]]:
    facts = [
        ("python", f"{platform.python_version()}, {short_path(sys.executable)}"),
        (
            "device",
            f"{device}, {device.name} {device.form_factor}".rstrip() + f", {device.memory_bytes / 2**30:.0f} GiB",
        ),
        *((f"no {kind}", why) for kind, why in absences().items()),
    ]
    if package := device.sensor_package:
        facts.append(("driver", device.driver or f"unknown, as are clocks and throttling; pip install {package}"))
    timers = dict.fromkeys(found.timer_warning or _CLOCKS.get(found.timer, found.timer) for found in loaded)
    return facts + [("timer", timer) for timer in timers or ["unknown until a backend loads"]]
