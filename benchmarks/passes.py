"""The passes of `make bench`. Each returns what it measured, as JSON values."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from attnbench.analysis.investigation.changes import REGRESSIONS, compare_runs
from attnbench.analysis.ranking import is_clearly_slower
from attnbench.plan.backends import Backend
from attnbench.plan.options import EnvironmentOptions
from attnbench.plan.provisioning import provide
from attnbench.plan.request import Request
from attnbench.problem.case import properties
from attnbench.results.columns import Row, key_of
from attnbench.results.reader import read_files
from attnbench.results.standing import interval_of, time_of
from attnbench.results.wording import UNSTEADY_WALL
from attnbench.run.comparison import Comparison
from attnbench.runtime.frameworks import compile_caches
from attnbench.ui.terminal.console import say
from attnbench.ui.terminal.progress import Display

HARNESS = Path(__file__).resolve().parents[1] / "harness"
_MIB = 2**20
_SHORTEST_COMPARED_MS = 0.05
_SAVES = 5
_THRESHOLD = 0.05  # that of `diff`
_EDITED = """import torch

FRAMEWORK, LAYOUT = "torch", "BHSD"
run = torch.nn.functional.scaled_dot_product_attention
"""

Figures = dict[str, Any]


@dataclass
class Bench:
    folder: Path
    gpu: str | None
    selectors: list[str]
    environment_options: EnvironmentOptions

    def __post_init__(self) -> None:
        request = Request(backends=self.selectors, environment_options=self.environment_options, gpu=self.gpu)
        comparison = Comparison(request, Display())
        self.device, self.plan = comparison.devices[0], comparison.plan
        provide(self.plan.backends, self.device, self.environment_options.install, say)  # before any clock starts

    def empty_caches(self, side: str) -> None:
        shutil.rmtree(self.folder / side, ignore_errors=True)

    def read_libraries(self) -> None:
        """A small run in caches of its own, so that the side that goes first does not pay for a cold disk."""
        self.attnbench("cold-disk", "--seq=256", side="cold-disk")
        self.empty_caches("cold-disk")

    def baseline(self, backend: Backend) -> Figures:
        """One backend's process, from its start to its end."""
        environment, out = backend.environment, self.folder / "by-hand.times"
        job = {
            "path": str(backend.path),
            "package": backend.found.package,
            "framework": backend.source.framework,
            "device": self.device.kind,
            "cases": list(map(properties, self.plan.cases)),
            "out": str(out),
        }
        (job_file := self.folder / "by-hand.job").write_text(json.dumps(job))
        out.write_text("{}")
        variables = self._variables("baseline", *environment.import_path) | self.device.environment()
        command = [environment.interpreter, str(Path(__file__).with_name("by_hand.py")), str(job_file)]
        began = time.monotonic()
        with (self.folder / "by-hand.log").open("a") as log:
            subprocess.run(command, env=variables, stdout=log, stderr=log, check=False)
        return {"seconds": round(time.monotonic() - began, 2), "timed_rows": len(json.loads(out.read_text()))}

    def attnbench(
        self, name: str, *options: str, backends: list[Backend] | None = None, side: str = "attnbench", **variables: str
    ) -> Figures:
        """The whole command, from its start to its end."""
        out = self.folder / f"{name}.csv"
        command = [sys.executable, "-m", "attnbench", "compare", *options, "--out", str(out), "--overwrite"]
        for backend in backends or self.plan.backends:
            environment = backend.environment
            command += ["--backend", backend.name if backend.found.origin else str(backend.path)]
            command += [f"--python={backend.name}={environment.interpreter}"] * (
                environment.interpreter != sys.executable
            )
            command += [f"--import-path={backend.name}={folder}" for folder in environment.import_path]
        began = time.monotonic()
        with out.with_suffix(".log").open("w") as log:
            process = psutil.Popen(command, env=self._variables(side) | variables, stdout=log, stderr=log)
            memory = self._watch_memory(process)
        seconds = time.monotonic() - began
        if process.wait():
            raise SystemExit(f"error: attnbench failed in pass {name}. See {out.with_suffix('.log')}")
        stages = json.loads((out.with_suffix(".logs") / "profile.json").read_text())["stages"]
        stages["waiting"] = round(stages["waiting"] + seconds - sum(stages.values()), 3)  # its own start and end
        rows = read_files([out])
        timed = sum(row["status"] == "ok" for row in rows)
        return {"seconds": round(seconds, 2), "rows": len(rows), "timed_rows": timed, "stages": stages, **memory}

    def edit_loop(self, *options: str) -> Figures:
        """Measures the time from a save to the new table, under `--watch`, for a plugin that compiles nothing."""
        plugin = self.folder / "edited.py"
        seconds: list[float] = []
        plugin.write_text(_EDITED)
        command = [sys.executable, "-m", "attnbench", "compare", *options, "--watch", "--backend", str(plugin)]
        command += ["--backend", "torch-sdpa", "--out", str(self.folder / "edit-loop.csv"), "--overwrite"]
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, env=self._variables("attnbench"), **pipes) as process:
            assert process.stdout
            for line in process.stdout:
                if line.startswith("Watching") and len(seconds) == _SAVES:
                    process.terminate()  # a background job ignores SIGINT
                elif line.startswith("Watching"):
                    plugin.write_text(f"{_EDITED}# {len(seconds)}\n")
                    saved = time.monotonic()
                elif line.startswith("edited:") and " ms, rank " in line:
                    seconds.append(round(time.monotonic() - saved, 2))
                elif line.startswith("edited:"):
                    process.kill()
        if len(seconds) < _SAVES:
            raise SystemExit(f"error: attnbench failed in pass edit-loop. See {self.folder / 'edit-loop.csv'}")
        return {"seconds": statistics.median(seconds), "timed_rows": 1, "saves": seconds}

    def agreement(self, name: str, other: str) -> Figures:
        pairs = [pair for pair in self._pairs(name, other) if (pair[1]["time_ms"] or 0) > _SHORTEST_COMPARED_MS]
        return _gaps(pairs, "time_ms")

    def repeatability(self, name: str, other: str) -> Figures:
        """Compares two runs of the same code. `diff` is run both ways, since either could be the old one."""
        pairs = self._pairs(name, other)
        ours, theirs = ([pair[side] for pair in pairs] for side in (0, 1))
        changes = [*compare_runs(ours, theirs, _THRESHOLD, False), *compare_runs(theirs, ours, _THRESHOLD, False)]
        disjoint = sum(is_clearly_slower(one, two) or is_clearly_slower(two, one) for one, two in pairs)
        halves = [(interval_of(row)[1] - interval_of(row)[0]) / 2 / time_of(row) for row in (*ours, *theirs)]
        return self.agreement(name, other) | {
            "disjoint_intervals": round(disjoint / len(pairs), 5),
            "median_half_interval": round(statistics.median(halves), 5),
            "false_regressions": sum(change.verdict in REGRESSIONS for change in changes),
        }

    def wall_agreement(self, name: str, other: str) -> Figures:
        """Compares `wall_ms` of the rows that have no warning about it in either run."""
        pairs = self._pairs(name, other)
        steady = [pair for pair in pairs if not any(UNSTEADY_WALL in (row["warnings"] or "") for row in pair)]
        return _gaps(steady, "wall_ms") | {"warned": len(pairs) - len(steady)}

    def _pairs(self, *names: str) -> list[tuple[Row, Row]]:
        ours, theirs = (
            {key_of(row): row for row in read_files([self.folder / f"{name}.csv"]) if row["time_ms"]} for name in names
        )
        return [(ours[key], row) for key, row in theirs.items() if key in ours]

    def _variables(self, side: str, *import_path: str) -> dict[str, str]:
        """Every cache lies under the side's folder, the libraries' and the driver's own too."""
        home = self.folder / side
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        path = os.pathsep.join(filter(None, [*import_path, str(HARNESS), os.environ.get("PYTHONPATH")]))
        places = {
            "ATTNBENCH_CACHE_DIR": home,
            "TMPDIR": home / "tmp",
            "TRITON_HOME": home,
            "CUDA_CACHE_PATH": home / "nv",
            "XDG_CACHE_HOME": home / "xdg",
        }
        return (
            os.environ
            | compile_caches(home)
            | {name: str(place) for name, place in places.items()}
            | {"PYTHONPATH": path}
        )

    def _watch_memory(self, process: psutil.Popen) -> Figures:
        """Peaks, read twice a second. `resident` counts shared pages many times; `host` is what the machine lost."""
        peaks = {"coordinator_mib": 0, "resident_mib": 0, "host_mib": 0, "device_mib": 0}
        available = psutil.virtual_memory().available
        while True:
            with contextlib.suppress(psutil.Error):
                own = process.memory_info().rss
                resident = own + sum(child.memory_info().rss for child in process.children(recursive=True))
                host = available - psutil.virtual_memory().available
                for name, used in zip(peaks, (own, resident, host, self.device.used_bytes()), strict=True):
                    peaks[name] = max(peaks[name], used // _MIB)
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)
                return peaks


def _gaps(pairs: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]], column: str) -> Figures:
    gaps = [abs(ours[column] / theirs[column] - 1) for ours, theirs in pairs]
    if not gaps:
        return {"rows": 0}
    return {"rows": len(gaps), "median": round(statistics.median(gaps), 5), "worst": round(max(gaps), 5)}
