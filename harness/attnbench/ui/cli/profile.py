"""What `attnbench profile` does and prints. Its exit status is the program's."""

import math
import os
import shlex
import subprocess
import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from attnbench.analysis.answer.routes import routes_of
from attnbench.analysis.answer.summary import Summary
from attnbench.errors import InputError, located
from attnbench.integrations.recording.session import is_recording_rank
from attnbench.paths import RUNS
from attnbench.plan.backends import all_backends, select_backends
from attnbench.plan.environments.environment import Environment
from attnbench.plan.plan import default_backends
from attnbench.plan.request import Request
from attnbench.plan.shapes.reader import read_shapes
from attnbench.plan.sources import CaseSource
from attnbench.results.wording import count_of
from attnbench.run.comparison import Comparison
from attnbench.run.profiled_program import run_beside, run_recorded
from attnbench.runtime.devices import find_devices
from attnbench.runtime.devices.base import Device
from attnbench.ui.cli import INTERRUPTED
from attnbench.ui.terminal.answer import print_results
from attnbench.ui.terminal.console import print_line, say
from attnbench.ui.terminal.progress import Display

_MOST_NOTES = 8


def run(
    program: list[str],
    python: str | None,
    request: Request,
    out: Path | None,
    overwrite: bool,
    record_only: bool,
    seconds: float | None,
) -> int:
    """Runs the command. All options are validated before the program starts."""
    command = _command(program, python)
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"--seconds {seconds:g}: give a number above 0.")
    if not is_recording_rank():  # torchrun has started this command once for each rank
        return run_beside(command, seconds) if seconds else subprocess.call(command)
    select_backends(request.backends)
    devices = [] if record_only else find_devices(request.device, request.gpu)
    workload, results = _files(out, overwrite)
    outcome = run_recorded(command, workload, seconds)
    if outcome.status and not outcome.was_interrupted:
        kept = " What it did until then is recorded." * outcome.has_recorded
        say(f"The program ended with status {outcome.status}.{kept}")
    if outcome.has_recorded:
        results.unlink(missing_ok=True)  # with --overwrite, they were those of the earlier workload
    has_cases = outcome.has_recorded and len(workload.read_bytes().splitlines()) > 1
    compares = has_cases and not (record_only or outcome.was_interrupted)
    can_gain = False
    if compares:
        if outcome.device_kind == "cpu" and not (request.device or request.gpu):  # although there may be a GPU
            devices = find_devices("cpu", None)
        request = _with_workload(request, workload, devices[0], python and command[0])
        try:
            rows = Comparison(request, Display(log_rows=False), devices).measure(results, resume=False)
        except KeyboardInterrupt:
            say(f"Interrupted. Finish with: {_compare_command(workload)} --out {shlex.quote(str(results))} --resume")
            return INTERRUPTED
        print_results(summary := Summary(rows), in_full=False)
        can_gain = any(route.winners for route in routes_of(summary))
    for note in outcome.notes[:_MOST_NOTES]:
        print_line(note, "yellow")
    for note in outcome.notes[_MOST_NOTES:]:
        say(note)
    if compares:
        print_line()
        if can_gain:
            print_line(f"To send SDPA's calls to the winners: with attnbench.apply({str(results)!r}): ...")
        print_line(f"Every table and reason: attnbench show {shlex.quote(str(results))} --tables")
    elif has_cases:
        calls = sum(entry.calls for entry in read_shapes(workload, "float32", {}).entries)
        print_line(f"Recorded {count_of(calls, 'call')}. To compare the backends on them: {_compare_command(workload)}")
    return INTERRUPTED if outcome.was_interrupted else outcome.status


def _command(program: list[str], python: str | None) -> list[str]:
    environment = Environment()
    if python is not None:
        with located("--python"):
            environment.use_python(python)
        is_recent = "import sys; sys.exit(sys.version_info < (3, 11))"
        if subprocess.call([environment.interpreter, "-c", is_recent], stdin=subprocess.DEVNULL):
            raise InputError(f"--python {python}: recording needs Python 3.11 or later. Give such an interpreter.")
    if not program or program == ["-m"]:
        raise InputError("there is no program to profile. Give SCRIPT.py or -m MODULE, followed by its arguments.")
    if program[0].startswith("-") and not program[0].startswith("-m"):
        raise InputError(f"profile has no option {program[0]}. Put the script's own options after the script.")
    if not program[0].startswith("-m") and not os.path.exists(program[0]):  # noqa: PTH110
        raise InputError(f"there is no script {program[0]}. Give the path of a .py file, or -m MODULE.")
    return [environment.interpreter, *program]


def _files(out: Path | None, overwrite: bool) -> tuple[Path, Path]:
    folder = out.expanduser() if out else RUNS / f"profile-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
    files = folder / "workload.csv", folder / "results.csv"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not overwrite and (existing := next((file for file in files if file.exists()), None)):
            raise InputError(f"{existing} exists. Add --overwrite to replace it, or give another --out.")
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Give another folder with --out.") from None
    return files


def _with_workload(request: Request, path: Path, device: Device, python: str | None) -> Request:
    """The program's own backends always run, since the gain is their ratio to the winners.

    Unless the user has chosen the others, they are those of the program's framework.
    """
    workload = read_shapes(path, device.default_dtype, {})
    called = {label.partition(" ")[0] for label in workload.called_backends}  # without the variant
    own = [backend for backend in all_backends() if backend.name in called]
    frameworks = {backend.source.framework for backend in own}
    usual = [
        one.name for one in default_backends(device, workload.cases) if not own or one.source.framework in frameworks
    ]
    chosen = {backend.name for backend in select_backends(request.backends)}
    backends = [*(request.backends or usual), *(backend.name for backend in own if backend.name not in chosen)]
    environment = replace(request.environment_options, python=[f"*={python}"] if python else ())
    return replace(request, source=CaseSource(shapes=path), backends=backends, environment_options=environment)


def _compare_command(workload: Path) -> str:
    return shlex.join(["attnbench", "compare", "--shapes", str(workload)])
