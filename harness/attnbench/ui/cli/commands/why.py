"""`attnbench why`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from attnbench.operators.grid import parse_options
from attnbench.ui.cli.options import with_case_filters


@with_case_filters
def command(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="Results that hold both backends.")],
    a: Annotated[str, Argument(metavar="A", help="The one that seems slow: BACKEND or BACKEND:VARIANT.")],
    b: Annotated[str, Argument(metavar="B", help="The one to compare it with.")],
    case: Annotated[str | None, Option(metavar="ID", help="Only the case with this case_id.")] = None,
    **axes: Any,
) -> None:
    """Show why backend A is slower than B, from a result file."""
    from attnbench.analysis.investigation.selection import numbered_rows, of_backend, of_cases
    from attnbench.ui.terminal.why import print_why

    rows, grid = numbered_rows(file), parse_options(axes)
    a_rows, b_rows = (of_cases(of_backend(rows, name), case, grid) for name in (a, b))
    print_why(a_rows, b_rows)
