"""`attnbench repro`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from attnbench.operators.grid import parse_options
from attnbench.ui.cli.options import with_case_filters


@with_case_filters
def command(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="Results that hold the row.")],
    backend: Annotated[
        str | None, Argument(metavar="[BACKEND]", help="A name, or FILE.py if it has moved; then :VARIANT, if any.")
    ] = None,
    row: Annotated[int | None, Option(metavar="N", help="The row's number; 1 is the one under the header.")] = None,
    case: Annotated[str | None, Option(metavar="ID", help="Only the case with this case_id.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.py", help="Save the script, and print only the command.")] = None,
    **axes: Any,
) -> None:
    """Print the command that runs a row again, and a script of it that needs no attnbench."""
    from attnbench.analysis.investigation.selection import numbered_rows
    from attnbench.analysis.repro.choice import fitting_rows
    from attnbench.ui.cli.repro import run_repro

    raise typer.Exit(run_repro(fitting_rows(numbered_rows(file), backend, row, case, parse_options(axes)), out))
