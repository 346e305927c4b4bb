"""What `attnbench compare` prints, and its exit status."""

import collections
import contextlib
import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.answer.versions import versions_line
from attnbench.analysis.gate_report import gate_report, stored_gate_report
from attnbench.analysis.gates import verdict
from attnbench.analysis.investigation.against import changes_since, current_rows, has_loaded
from attnbench.analysis.investigation.change_markdown import change_markdown
from attnbench.analysis.investigation.change_report import ChangeReport
from attnbench.errors import InputError
from attnbench.paths import new_run_path, verdict_path_of
from attnbench.plan.git import is_bisecting
from attnbench.plan.request import Request
from attnbench.problem.case import properties
from attnbench.results.columns import Row
from attnbench.results.destination import check_output
from attnbench.results.standing import NOT_RUN
from attnbench.results.store import SaveError, replace_file, save
from attnbench.results.wording import case_title, count_of, row_label
from attnbench.run.cluster import Unfinished
from attnbench.run.comparison import Comparison
from attnbench.run.watch import EditWatcher
from attnbench.runtime.devices import find_devices, stand_ins
from attnbench.runtime.devices.base import Device
from attnbench.runtime.status import PASSED, Status
from attnbench.ui.cli import INTERRUPTED
from attnbench.ui.cli.json_output import json_change, json_row
from attnbench.ui.terminal.answer import print_results
from attnbench.ui.terminal.console import print_heading, print_line, say
from attnbench.ui.terminal.diff import print_diff
from attnbench.ui.terminal.verdict import print_verdict
from attnbench.ui.terminal.watch import Changes

_BISECT_SKIP = 125
_STRICT_FAILURES = (Status.WRONG, Status.ERROR, Status.CRASHED, Status.TIMEOUT)
_GATES_NEED_ALL = "gates judge all cases, not a shard. Merge the shards, then --resume that file without --shard."


def devices_to_preview(request: Request) -> list[Device]:
    """A plan needs only the kind of device, so it can be shown for a GPU that is not here."""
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


@dataclass(frozen=True, kw_only=True)
class Verdicts:
    """What decides the exit status, beyond there being a right row."""

    require_gates: bool
    strict: bool
    threshold: float  # for --against
    markdown: Path | None  # for --against


def run(
    comparison: Comparison,
    out: Path | None,
    verdicts: Verdicts,
    answer: dict[str, Any],
    *,
    resume: bool,
    overwrite: bool,
    report: bool,
    tables: bool,
    watch: EditWatcher | None,
) -> int:
    """Fills `answer` for `--json`, and returns the exit status."""
    require_gates = verdicts.require_gates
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
    answer |= {"rows": list(map(json_row, rows)), "results": str(path)}
    has_more = print_results(Summary(rows), tables)
    if comparison.scenario.gates and is_part:
        say(f"No verdict: {_GATES_NEED_ALL}")
    elif comparison.scenario.gates:
        answer["gates"] = _judge_gates(comparison, rows, path)
    counts = ", ".join(
        f"{n} {status}" for status, n in collections.Counter(row["status"] for row in rows).most_common()
    )
    print_line()
    if versions := versions_line(row["versions"] for row in rows if row["status"] not in NOT_RUN):
        print_line(versions, "dim")
    print_line(f"{counts}. Results: {path}")
    if has_more:
        print_line(f"Every table and reason: attnbench show {shlex.quote(str(path))} --tables")
    if report:
        _write_report(rows, path)
    if watch:
        return _keep_watching(comparison, watch, rows, path, report)
    current = current_rows(rows, comparison.predecessors)
    failure = None if any(row["status"] in PASSED for row in current) else "No row is right, so the run fails."
    if verdicts.strict and (failed := [row for row in current if row["status"] in _STRICT_FAILURES]):
        first = f"{row_label(failed[0])} ({failed[0]['status']} on {case_title(failed[0])})"
        print_line(failure := f"--strict: {count_of(len(failed), 'row')} failed. The first is {first}.")
    passed = not failure and (not require_gates or answer["gates"]["passed"])
    if comparison.predecessors:
        passed &= _judge_changes(comparison, rows, verdicts, answer, is_part, failure)
    return 0 if passed else 1


def _judge_changes(
    comparison: Comparison,
    rows: list[Row],
    verdicts: Verdicts,
    answer: dict[str, Any],
    is_part: bool,
    failure: str | None,
) -> bool:
    revision = str(comparison.request.against)
    changes = changes_since(rows, comparison.predecessors, verdicts.threshold, is_part)
    report = ChangeReport(changes, verdicts.threshold)
    answer["changes"] = list(map(json_change, report.changes))
    print_heading(f"Against {revision}")
    print_diff(report)
    if verdicts.markdown:
        gates = gate_report(answer["gates"]) if "gates" in answer else None
        save(verdicts.markdown, change_markdown(report, revision, None, gates, failure).encode(errors="replace"))
    if changes and not any(has_loaded(change.row) for change in changes) and is_bisecting():
        raise InputError("no plugin loads at this commit.")
    return not report.regressions


@contextlib.contextmanager
def skipped_by_bisect(against: str | None, answer: dict[str, Any]) -> Iterator[None]:
    """`git bisect run` takes our status 2 for a bad commit. One that could not be judged must be skipped instead."""
    try:
        yield
    except (InputError, SaveError) as error:
        if against is None or not is_bisecting():
            raise
        answer["error"] = str(error)
        say(f"error: {error} Exiting with {_BISECT_SKIP}, so that git bisect skips the commit.")
        raise typer.Exit(_BISECT_SKIP) from None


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


def _judge_gates(comparison: Comparison, rows: list[Row], path: Path) -> dict[str, Any]:
    rows = current_rows(rows, comparison.predecessors)
    found = verdict(comparison.scenario.gates, rows, str(comparison.plan.baseline))
    print_verdict(gate_report(found))
    verdict_path = verdict_path_of(path)
    try:
        replace_file(verdict_path, [json.dumps(found, indent=1).encode(), b"\n"])
    except OSError as error:
        raise SaveError(f"cannot write {verdict_path}: {error.strerror}. Make room, then --resume.") from None
    print_line(f"  As JSON: {verdict_path}")
    return found
