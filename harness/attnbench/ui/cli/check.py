"""What `attnbench check` prints, and its exit status."""

from pathlib import Path

from attnbench.analysis.report.saving import save
from attnbench.analysis.repro.command import rerun_command
from attnbench.errors import InputError
from attnbench.places import log_folder_of, new_run_path
from attnbench.plan.request import Request
from attnbench.run.conformance.examination import Examination
from attnbench.ui.cli import INTERRUPTED
from attnbench.ui.terminal.conformance import conformance_markdown, print_conformance
from attnbench.ui.terminal.console import console
from attnbench.ui.terminal.plain import print_line
from attnbench.ui.terminal.progress import Display


def run_check(request: Request, markdown: Path | None) -> int:
    if markdown and markdown.suffix.lower() != ".md":
        raise InputError(f"--markdown {markdown}: the file would be replaced. Give a name that ends in .md.")
    examination, interrupted = Examination(request), False
    logs = log_folder_of(new_run_path("check"))
    try:
        examination.run(logs, Display(log_rows=False))
    except KeyboardInterrupt:
        interrupted = True
    out = console()
    remark = ", interrupted: it shows only what had finished" if interrupted else ""
    out.print(f"Conformance on {examination.device.name}{remark}")
    print_conformance(out, examination.outcomes)
    for row in examination.smallest_failures:
        out.print(f"\nSmallest failure of {row['backend']}: {row['reason']}")
        out.print(f"  {rerun_command(row)}", soft_wrap=True)
    passed, failed = examination.passed, len(examination.failures)
    out.print(f"\n{passed} passed, {failed} failed, {len(examination.jobs) - passed - failed} not run. Logs: {logs}")
    if interrupted:
        return INTERRUPTED
    if markdown:
        save(markdown, conformance_markdown(examination.outcomes, examination.device.name).encode())
    for name in (without_a_pass := examination.named_without_a_pass):
        print_line(out, f"{name} passed no case, so the check fails. Mend what is listed above, or leave it out.")
    return 1 if failed or without_a_pass or not passed else 0
