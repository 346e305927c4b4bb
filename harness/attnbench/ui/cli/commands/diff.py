"""`attnbench diff`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from attnbench.ui.cli import options


def command(
    old: Annotated[Path, Argument(metavar="OLD.csv", help="The results before the change.")],
    new: Annotated[Path, Argument(metavar="NEW.csv", help="The results after the change.")],
    threshold: Annotated[str, Option(metavar="PERCENT", help="Ignore changes below this percentage.")] = "5",
    metric: Annotated[
        str, Option(metavar="COLUMN", help="The column to compare, such as peak_mem_mib, queued_ms or mean_error.")
    ] = "time_ms",
    force: Annotated[bool, Option("--force", help="Compare the runs even if their GPUs or timers differ.")] = False,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE.md", help="Also write the changes and NEW's gates to this Markdown file, for a pull request."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare two runs. Exit with 1 if a row got slower or worse, is missing, or has a new failure."""
    from attnbench.analysis.gate_report import stored_gate_report
    from attnbench.analysis.investigation.change_markdown import change_markdown
    from attnbench.analysis.investigation.change_report import ChangeReport
    from attnbench.analysis.investigation.changes import compare_runs, parse_metric, parse_threshold, without_repeats
    from attnbench.analysis.investigation.selection import numbered_rows
    from attnbench.results.store import save
    from attnbench.ui.cli.json_output import json_change, json_output
    from attnbench.ui.terminal.console import say
    from attnbench.ui.terminal.diff import print_diff

    with json_output(as_json) as answer:
        fraction, column = parse_threshold(threshold), parse_metric(metric)
        options.require_markdown_name("--out", out)
        runs = []
        for path in (old, new):
            rows = numbered_rows(path)
            runs.append(without_repeats(rows))
            if repeats := len(rows) - len(runs[-1]):
                say(f"warning: {path} repeats rows. Only the latest result of each is used, leaving out {repeats}.")
        report = ChangeReport(compare_runs(runs[0], runs[1], fraction, force, column), fraction)
        answer["rows"] = list(map(json_change, report.changes))
        print_diff(report)
        if out:
            save(out, change_markdown(report, str(old), str(new), stored_gate_report(new)).encode(errors="replace"))
        raise typer.Exit(1 if report.regressions else 0)
