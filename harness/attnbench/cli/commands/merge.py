"""`attnbench merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnbench.cli import options


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="The results of `compare --shard I/N`.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The merged file.")],
    partial: Annotated[bool, Option("--partial", help="Merge although shards are missing or incomplete.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Join the shards of one run into one result file."""
    from attnbench.cluster.merge import merge
    from attnbench.presentation.progress import say
    from attnbench.presentation.terminal import console
    from attnbench.presentation.wording import count_of
    from attnbench.results.columns import plain_text

    rows = merge(files, out, partial, overwrite, lambda text: say(f"warning: {text}"))
    console().print(plain_text(f"{count_of(len(rows), 'row')} from {count_of(len(files), 'file')}. Results: {out}"))
