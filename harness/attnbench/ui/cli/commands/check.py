"""`attnbench check`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from attnbench.plan.options import COMMON_OPTIONS
from attnbench.ui.cli import options


@options.with_case_options
@options.with_run_options(COMMON_OPTIONS)
def command(
    targets: options.Targets = None,
    backend: options.Backends = None,
    search: Annotated[
        float, Option(min=0, metavar="SECONDS", help="Then go on drawing crossed cases, from --seed, for this long.")
    ] = 0,
    markdown: Annotated[Path | None, Option(metavar="FILE.md", help="Also write the table there.")] = None,
    **given: Any,
) -> None:
    """Run the conformance suite. Nothing is timed; the case options narrow it."""
    from attnbench.analysis.repro.command import rerun_command
    from attnbench.errors import InputError
    from attnbench.paths import log_folder_of, new_run_path
    from attnbench.results.store import save
    from attnbench.run.conformance.examination import Examination
    from attnbench.ui.cli import INTERRUPTED
    from attnbench.ui.terminal.conformance import conformance_markdown, print_conformance
    from attnbench.ui.terminal.console import console, print_line
    from attnbench.ui.terminal.progress import Display

    request = options.request_from(given, backends=[*(targets or []), *(backend or [])])
    if markdown and markdown.suffix.lower() != ".md":
        raise InputError(f"--markdown {markdown}: the file would be replaced. Give a name that ends in .md.")
    examination, interrupted = Examination(request, search), False
    logs = log_folder_of(new_run_path("check"))
    try:
        examination.run(logs, Display(log_rows=False))
    except KeyboardInterrupt:
        interrupted = True
    out = console()
    remark = ", interrupted: it shows only what had finished" if interrupted else ""
    out.print(f"Conformance on {examination.device.name}{remark}")
    print_conformance(examination.outcomes, examination.invariance)
    for row in examination.smallest_failures:
        out.print(f"\nSmallest failure of {row['backend']}: {row['reason']}")
        print_line(f"  {rerun_command(row)}")
    passed, failed = examination.passed, len(examination.failures)
    out.print(f"\n{passed} passed, {failed} failed, {len(examination.jobs) - passed - failed} not run. Logs: {logs}")
    if interrupted:
        raise typer.Exit(INTERRUPTED)
    if markdown:
        table = conformance_markdown(examination.outcomes, examination.invariance, examination.device.name)
        save(markdown, table.encode())
    for name in (without_a_pass := examination.named_without_a_pass):
        print_line(f"{name} passed no case, so the check fails. Mend what is listed above, or leave it out.")
    raise typer.Exit(1 if failed or without_a_pass or not passed else 0)
