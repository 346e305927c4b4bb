"""`attnbench export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="Result files.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.jsonl|FILE.csv", help="Default: JSON Lines on standard output.")
    ] = None,
) -> None:
    """Write result files as JSON Lines, or as one clean CSV."""
    from attnbench.ui.cli.export import export

    export(files, out)
