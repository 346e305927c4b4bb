"""What `attnbench compare` prints, and its exit status."""

import collections
import contextlib
import json
import shlex
from pathlib import Path

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.gate_report import gate_report, stored_gate_report
from attnbench.analysis.gates import verdict
from attnbench.errors import InputError
from attnbench.paths import new_run_path, verdict_path_of
from attnbench.plan.request import Request
from attnbench.problem.case import properties
from attnbench.results.columns import Row
from attnbench.results.destination import check_output
from attnbench.results.store import SaveError, replace_file
from attnbench.results.wording import case_title, count_of
from attnbench.run.cluster import Unfinished
from attnbench.run.comparison import Comparison
from attnbench.run.watch import EditWatcher
from attnbench.runtime.devices import find_devices, stand_ins
from attnbench.runtime.devices.base import Device
from attnbench.runtime.status import PASSED
from attnbench.ui.cli import INTERRUPTED
from attnbench.ui.terminal.answer import print_results
from attnbench.ui.terminal.console import print_heading, print_line, say
from attnbench.ui.terminal.verdict import print_verdict
from attnbench.ui.terminal.watch import Changes

_GATES_NEED_ALL = "gates judge all cases, not a shard. Merge the shards, then --resume that file without --shard."


def devices_to_preview(request: Request) -> list[Device]:
    """A plan needs only the kind of device, so it can be shown for a card that is not here."""
    try:
        return find_devices(request.device, request.gpu)
    except InputError:
        return stand_ins(request.device, request.gpu)


def show_plan(comparison: Comparison) -> int:
    plan, kind = comparison.plan, comparison.devices[0].kind
    print_line(comparison.headline)
    print_heading("Cases")
    for case in plan.cases:
        print_line(f"  {case_title(properties(case))}")
    print_heading("Backends")
    for contender in plan.contenders:
        remark = " (baseline)" if contender is plan.baseline else ""
        print_line(f"  {contender}{remark}{'' if contender.backend.runs_on(kind) else f' (not timed on {kind})'}")
    if comparison.scenario.gates:
        print_heading("Gates")
    for gate in comparison.scenario.gates:
        print_line(f"  {gate}")
    return 0


def run(
    comparison: Comparison,
    out: Path | None,
    *,
    resume: bool,
    overwrite: bool,
    require_gates: bool,
    report: bool,
    tables: bool,
    watch: EditWatcher | None,
) -> int:
    if require_gates and not comparison.scenario.gates:
        raise InputError(f"--require-gates: scenario {comparison.scenario.name} has no [[gates]]. Add some.")
    is_part = bool(comparison.request.shard and comparison.request.shard.count > 1)
    if require_gates and is_part:
        raise InputError(f"--require-gates: {_GATES_NEED_ALL}")
    check_output(out, resume, overwrite)
    path = out or new_run_path(comparison.scenario.name)
    try:
        rows = comparison.measure(path, resume)
    except KeyboardInterrupt:
        say(f"Interrupted, with {count_of(comparison.saved, 'row')} saved. Finish by adding: --out {path} --resume")
        return INTERRUPTED
    except Unfinished as error:
        say(f"error: {error} With {count_of(comparison.saved, 'row')} saved, finish by adding: --out {path} --resume")
        return 1
    has_more = print_results(Summary(rows), tables)
    if comparison.scenario.gates and is_part:
        say(f"No verdict: {_GATES_NEED_ALL}")
    gates_passed = bool(comparison.scenario.gates) and not is_part and _judge_gates(comparison, rows, path)
    counts = ", ".join(
        f"{n} {status}" for status, n in collections.Counter(row["status"] for row in rows).most_common()
    )
    print_line()
    print_line(f"{counts}. Results: {path}")
    if has_more:
        print_line(f"Every table and reason: attnbench show {shlex.quote(str(path))} --tables")
    if report:
        _write_report(rows, path)
    if watch:
        return _keep_watching(comparison, watch, rows, path, report)
    return 0 if any(row["status"] in PASSED for row in rows) and (gates_passed or not require_gates) else 1


def _keep_watching(comparison: Comparison, watch: EditWatcher, rows: list[Row], path: Path, report: bool) -> int:
    changes = Changes(rows)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(watch.saves(path)) as saves:
        for edited, rows in saves:
            changes.print([backend.name for backend in edited], rows)
            if comparison.scenario.gates:
                _judge_gates(comparison, rows, path)
    say(f"Stopped watching. Results: {path}")
    if report:
        _write_report(rows, path)
    return INTERRUPTED


def _write_report(rows: list[Row], results: Path) -> None:
    try:
        from attnbench.analysis.report.page import write_page
    except ModuleNotFoundError as error:  # the run itself has succeeded
        command = shlex.join(["attnbench", "report", results.name])
        say(f"warning: no report, as this interpreter lacks {error.name}. Copy the file elsewhere, and run: {command}")
        return
    write_page(rows, page := results.with_suffix(".html"), stored_gate_report(results))
    print_line(f"Report: {page}")


def _judge_gates(comparison: Comparison, rows: list[Row], path: Path) -> bool:
    found = verdict(comparison.scenario.gates, rows, str(comparison.plan.baseline))
    print_verdict(gate_report(found))
    verdict_path = verdict_path_of(path)
    try:
        replace_file(verdict_path, [json.dumps(found, indent=1).encode(), b"\n"])
    except OSError as error:
        raise SaveError(f"cannot write {verdict_path}: {error.strerror}. Make room, then --resume.") from None
    print_line(f"  As JSON: {verdict_path}")
    return bool(found["passed"])
