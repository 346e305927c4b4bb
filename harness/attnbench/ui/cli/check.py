"""What `attnbench check` prints, and its exit status."""

from pathlib import Path
from typing import Any

from attnbench.analysis.repro.command import rerun_command
from attnbench.paths import log_folder_of, new_run_path
from attnbench.results.store import save
from attnbench.run.conformance.examination import Examination
from attnbench.run.conformance.table import rows_of
from attnbench.ui.cli import INTERRUPTED
from attnbench.ui.cli.json_output import json_row
from attnbench.ui.terminal.conformance import conformance_markdown, print_conformance
from attnbench.ui.terminal.console import console, print_line
from attnbench.ui.terminal.progress import Display


def run_check(examination: Examination, markdown: Path | None, answer: dict[str, Any]) -> int:
    """Fills `answer` for `--json`, and returns the exit status."""
    logs, interrupted = log_folder_of(new_run_path("check")), False
    try:
        examination.run(logs, Display(log_rows=False))
    except KeyboardInterrupt:
        interrupted = True
    answer["rows"] = [json_row(row, "topic") for own in examination.outcomes.values() for row in rows_of(own)]
    answer["smallest_failures"] = [
        json_row(row) | {"command": rerun_command(row)} for row in examination.smallest_failures
    ]
    out = console()
    remark = ", interrupted: it shows only what had finished" if interrupted else ""
    out.print(f"Conformance on {examination.device.name}{remark}")
    print_conformance(examination.outcomes, examination.invariance)
    for row in examination.smallest_failures:
        out.print(f"\n{'First' if examination.fail_fast else 'Smallest'} failure of {row['backend']}: {row['reason']}")
        print_line(f"  {rerun_command(row)}")
    passed, failed = examination.passed, len(examination.failures)
    out.print(f"\n{passed} passed, {failed} failed, {len(examination.jobs) - passed - failed} not run. Logs: {logs}")
    if interrupted:
        return INTERRUPTED
    if markdown:
        table = conformance_markdown(examination.outcomes, examination.invariance, examination.device.name)
        save(markdown, table.encode())
    for name in (without_a_pass := examination.named_without_a_pass):
        print_line(f"{name} passed no case, so the check fails. Fix the problems listed above, or leave it out.")
    return 1 if failed or without_a_pass or not passed else 0
