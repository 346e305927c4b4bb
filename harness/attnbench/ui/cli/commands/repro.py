"""`attnbench repro`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from attnbench.operators.grid import parse_options
from attnbench.ui.cli.options import with_case_filters


@with_case_filters
def command(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="The result file that contains the row.")],
    backend: Annotated[
        str | None,
        Argument(
            metavar="[BACKEND]",
            help="The row's backend, as NAME or NAME:VARIANT. If the plugin has moved, give its FILE.py for NAME.",
        ),
    ] = None,
    row: Annotated[
        int | None, Option(metavar="N", help="Choose the row by its number. Row 1 is the first under the header.")
    ] = None,
    case: Annotated[str | None, Option(metavar="ID", help="Use only the case with this case_id.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.py", help="Save the script to this file, and print only the command.")
    ] = None,
    **axes: Any,
) -> None:
    """Print a command and a standalone script that reproduce a row."""
    from attnbench.analysis.investigation.selection import numbered_rows
    from attnbench.analysis.repro.choice import fitting_rows
    from attnbench.ui.cli.repro import run_repro

    raise typer.Exit(run_repro(fitting_rows(numbered_rows(file), backend, row, case, parse_options(axes)), out))
