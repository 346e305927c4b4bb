"""`attnbench merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.ui.cli import options


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="The results of `compare --shard I/N`.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where to save the merged results.")],
    partial: Annotated[bool, Option("--partial", help="Merge even if shards are missing or incomplete.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Join the shards of one run into one result file."""
    from attnbench.results.wording import count_of
    from attnbench.run.cluster.merge import merge
    from attnbench.ui.terminal.console import print_line, say

    rows = merge(files, out, partial, overwrite, lambda text: say(f"warning: {text}"))
    print_line(f"{count_of(len(rows), 'row')} from {count_of(len(files), 'file')}. Results: {out}")
