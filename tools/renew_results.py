"""`make results`: measures the runs of stored_runs.toml, and stores them in this GPU's folder of results/.

A run is measured into a draft under results/runs/. The draft replaces the stored file only when it is finished.
"""

import argparse
import collections
import contextlib
import csv
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from attnbench.errors import InputError, unknown
from attnbench.paths import RUNS, verdict_path_of
from attnbench.results.store import replace_file
from attnbench.runtime.devices import find_device
from attnbench.runtime.devices.base import Device
from attnbench.runtime.status import PASSED

LIST = Path(__file__).with_name("stored_runs.toml")
_INTERRUPTED = 130
_BRAND_WORDS = {"nvidia", "geforce", "tesla", "generation"}


class NotStored(Exception):
    pass


@dataclass(frozen=True)
class StoredRun:
    name: str
    arguments: list[str]
    capture: list[str]  # the command that makes its inputs, if it has one


def read_runs(path: Path) -> dict[str, StoredRun]:
    table = tomllib.loads(path.read_text("utf-8"))
    inputs = table.get("inputs", {})
    return {
        name: StoredRun(name, shlex.split(command), shlex.split(inputs.get(name, "")))
        for name, command in table["runs"].items()
    }


def folder_for(device: Device, results: Path) -> Path:
    """Returns the folder that has this model's files already, or else one that is named after it."""
    for stored in sorted(results.glob("*/*.csv")):
        if stored.parent.name != RUNS.name and _devices_in(stored) == {device.name}:
            return stored.parent
    words = [word for word in re.findall("[a-z0-9]+", device.name.lower()) if word not in _BRAND_WORDS]
    return results / ("cpu" if device.kind == "cpu" else "-".join(words))


def renew(run: StoredRun, folder: Path, device: Device, options: list[str], accept_fewer: bool) -> None:
    stored, draft = folder / f"{run.name}.csv", RUNS / f"drafts-{folder.name}" / f"{run.name}.csv"
    if others := _devices_in(stored) - {device.name}:
        raise NotStored(f"{stored} is from another device ({min(others)}). Name another folder with RESULTS=.")
    draft.parent.mkdir(parents=True, exist_ok=True)
    inputs, record = draft.with_suffix("") / "acts", draft.with_suffix(".command")
    command = shlex.join([*run.capture, *run.arguments, *options])
    if not (record.exists() and record.read_text("utf-8") == command):  # another command's rows must not be kept
        draft.unlink(missing_ok=True)
        verdict_path_of(draft).unlink(missing_ok=True)
        record.write_text(command, "utf-8")
    if run.capture:
        if not draft.exists():
            shutil.rmtree(inputs, ignore_errors=True)
            _attnbench([*run.capture, "--device", str(device), "--out", str(inputs)])
        options = [*options, "--inputs", str(inputs)]
    if draft.exists():
        options = [*options, "--resume" if run.arguments[0] == "compare" else "--overwrite"]
    try:
        _attnbench([*run.arguments, "--device", str(device), "--out", str(draft), *options])
        if not accept_fewer:
            _require_as_many_cases(stored, draft)
    except NotStored as error:
        raise NotStored(f"{error} To start afresh, delete {draft}." if draft.exists() else str(error)) from None
    _store(draft, stored)


def _attnbench(arguments: list[str]) -> None:
    print(f"\n$ attnbench {shlex.join(arguments)}", flush=True)
    with subprocess.Popen([sys.executable, "-m", "attnbench", *arguments]) as process:
        try:
            status = process.wait()
        except KeyboardInterrupt:
            with contextlib.suppress(subprocess.TimeoutExpired):  # a terminal sends Ctrl-C to it too
                process.wait(timeout=2)
            process.send_signal(signal.SIGINT)
            process.wait()
            raise
    if status == _INTERRUPTED:
        raise KeyboardInterrupt
    if status:
        raise NotStored(f"attnbench {arguments[0]} exited with {status}, for the reason above.")


def _require_as_many_cases(stored: Path, draft: Path) -> None:
    """A library that is missing or broken here must not cost the stored file its rows."""
    before, now = _timed_cases(stored), _timed_cases(draft)
    if fewer := [f"{name} ({now[name]}, was {count})" for name, count in before.items() if now[name] < count]:
        raise NotStored(
            f"it has fewer timed cases for {', '.join(fewer)}. Install what is missing and run it again, "
            "or add ARGS=--accept-fewer."
        )


def _store(draft: Path, stored: Path) -> None:
    """The draft goes last, so that this can be done again if it is cut short."""
    stored.parent.mkdir(parents=True, exist_ok=True)
    replace_file(stored, [draft.read_bytes()])
    if (verdict := verdict_path_of(draft)).exists():
        replace_file(verdict_path_of(stored), [verdict.read_bytes()])
    else:
        verdict_path_of(stored).unlink(missing_ok=True)  # it judged the old rows
    draft.unlink()
    verdict.unlink(missing_ok=True)


def _rows(path: Path) -> list[dict[str, str]]:
    """Reads the rows that `compare` or `model` wrote. A missing file has none."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return list(csv.DictReader(file))


def _devices_in(path: Path) -> set[str]:
    return {row["device"] for row in _rows(path) if row.get("device")}


def _timed_cases(path: Path) -> collections.Counter[str]:
    """Counts each backend's timed cases. Its variants count as one, since they come and go with its plugin."""
    timed = (row for row in _rows(path) if row.get("status") in PASSED)
    pairs = {(row.get("backend") or row["setting"], row.get("case_id") or row["workload"]) for row in timed}
    return collections.Counter(backend for backend, _ in pairs)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to attnbench.", allow_abbrev=False)
    parser.add_argument("--only", default="", help="The runs to renew, separated by commas or spaces. Default: all.")
    parser.add_argument("--folder", type=Path, help="Where to store them. Default: this GPU's folder of results/.")
    parser.add_argument(
        "--list", type=Path, default=LIST, help="A TOML file that lists the runs, instead of the built-in list."
    )
    parser.add_argument(
        "--accept-fewer", action="store_true", help="Store a run even if it has fewer timed cases than before."
    )
    parser.add_argument("--dry-run", action="store_true", help="Show the runs, and measure nothing.")
    parser.add_argument("--device")
    parser.add_argument("--gpu")
    given, options = parser.parse_known_args(arguments)
    runs = read_runs(given.list)
    names = list(dict.fromkeys(given.only.replace(",", " ").split() or runs))
    for name in set(names) - set(runs):
        raise unknown("stored run", name, runs)
    if given.dry_run:
        for name in names:
            print(f"{name}: attnbench {shlex.join(runs[name].arguments)}")
        return 0
    if any(option.partition("=")[0] in ("--out", "--shard", "--watch") for option in options):
        raise InputError("--out, --shard and --watch would leave no whole file to store. For a folder, use RESULTS=.")
    device = find_device(given.device, given.gpu)
    if device.kind == "cpu" and not given.device:
        raise InputError("there is no GPU here, and these runs are sized for one. To go on, add ARGS='--device cpu'.")
    folder, outcomes, status = given.folder or folder_for(device, RUNS.parent), [], 0
    for name in names:
        try:
            renew(runs[name], folder, device, options, given.accept_fewer)
            outcomes.append(f"{name}: stored in {folder}")
        except (NotStored, OSError) as error:
            outcomes.append(f"{name}: not stored: {error}")
            status = 1
        except KeyboardInterrupt:
            outcomes.append(f'Interrupted. To go on, run it again with SCENARIO="{" ".join(names[len(outcomes) :])}".')
            status = _INTERRUPTED
            break
    print("", *outcomes, sep="\n")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
