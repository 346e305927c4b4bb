"""`attnbench show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from attnbench.ui.cli import options


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="Result files, from one machine or several.")],
    tables: options.Tables = False,
    where: options.Where = None,
) -> None:
    """Print the summary of a finished run from its result files."""
    from attnbench.analysis.answer.files import files_of_calls, summary_of_files
    from attnbench.ui.terminal.answer import print_results
    from attnbench.ui.terminal.console import print_line, say
    from attnbench.ui.terminal.verdict import print_verdict

    summary = summary_of_files(files_of_calls(files, lambda text: say(f"note: {text}")), where or [])
    for notice in summary.cautions:
        say(f"note: {notice}")
    has_more = print_results(summary, tables)
    for report in summary.gates:
        print_verdict(report)
    if has_more:
        print_line()
        print_line("For every table and reason, add --tables.", "dim")
