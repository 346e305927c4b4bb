"""`attnbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.ui.cli import options


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="Results, from one machine or several.")],
    out: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Repeatable: .html, .md, .png or .svg. Default: a page beside the first CSV."),
    ] = None,
    figure: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="What a .png or .svg shows: leaders, time, tflops, gb-per-s, memory, phases, host, winners, "
            "roofline, accuracy, cards (one GPU against another) or history. Default: time.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also write every figure there, as PNG and SVG.")
    ] = None,
    where: options.Where = None,
) -> None:
    """Turn result files into a page, figures or Markdown. It needs no GPU."""
    from attnbench.ui.cli.report import run_report

    run_report(files, out or [], figure, figures, where or [])
