"""`attnbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.ui.cli import options


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="Result files, from one machine or several.")],
    out: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="A .html, .md, .png or .svg file to write. Repeatable. Default: an HTML page next to the first CSV.",
        ),
    ] = None,
    figure: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The chart that a .png or .svg file shows: leaders, time, tflops, gb-per-s, memory, phases, host, "
            "winners, roofline, accuracy, cards (one GPU against another) or history. Default: time.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also write every chart to this folder, as PNG and SVG.")
    ] = None,
    where: options.Where = None,
) -> None:
    """Turn result files into an HTML page, charts or Markdown. No GPU is needed."""
    from attnbench.ui.cli.report import run_report

    run_report(files, out or [], figure, figures, where or [])
