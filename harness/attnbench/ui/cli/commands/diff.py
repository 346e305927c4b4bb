"""`attnbench diff`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def command(
    old: Annotated[Path, Argument(metavar="OLD.csv", help="The results before the change.")],
    new: Annotated[Path, Argument(metavar="NEW.csv", help="The results after it.")],
    threshold: Annotated[str, Option(metavar="PERCENT", help="Smaller changes count as the same.")] = "5",
    metric: Annotated[
        str, Option(metavar="COLUMN", help="Gate on another figure: peak_mem_mib, queued_ms, mean_error, ...")
    ] = "time_ms",
    force: Annotated[bool, Option("--force", help="Compare even across different cards or timers.")] = False,
) -> None:
    """Compare two runs. Exit with 1 if a row got slower or worse, is missing, or has a new failure."""
    from attnbench.analysis.investigation.changes import (
        REGRESSIONS,
        compare_runs,
        parse_metric,
        parse_threshold,
        without_repeats,
    )
    from attnbench.analysis.investigation.selection import numbered_rows
    from attnbench.ui.terminal.console import say
    from attnbench.ui.terminal.diff import print_diff

    fraction, column = parse_threshold(threshold), parse_metric(metric)
    runs = []
    for path in (old, new):
        rows = numbered_rows(path)
        runs.append(without_repeats(rows))
        if repeats := len(rows) - len(runs[-1]):
            say(f"warning: {path} repeats rows. Only the latest result of each is used, leaving out {repeats}.")
    changes = compare_runs(runs[0], runs[1], fraction, force, column)
    print_diff(changes, fraction)
    raise typer.Exit(int(any(change.verdict in REGRESSIONS for change in changes)))
