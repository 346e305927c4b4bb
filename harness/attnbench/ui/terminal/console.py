"""Lines and tables in which text from plugins and files stays text."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Table

from attnbench.results.columns import plain_text

_UNWRAPPED = 10_000


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False, force_jupyter=False)


def say(text: str) -> None:
    """On standard error, apart from the results."""
    console(stderr=True).print(plain_text(text), soft_wrap=True)


def print_line(text: str = "") -> None:
    console().print(plain_text(text), soft_wrap=True)


def print_heading(text: str) -> None:
    console().print(f"\n{plain_text(text)}", style="bold", soft_wrap=True)


def tabulate(
    columns: Sequence[str], lines: Iterable[Sequence[object]], right: Collection[str] = (), stderr: bool = False
) -> None:
    out, table = console(stderr), Table(box=None, pad_edge=False, header_style="dim", show_header=any(columns))
    for name in columns:
        table.add_column(name, justify="right" if name in right else "left", no_wrap=name in right, overflow="fold")
    for line in lines:
        table.add_row(*(plain_text(str(cell)) for cell in line))
    if out.is_terminal:
        out.print(table)
        return
    with out.capture() as captured:  # to drop the spaces that pad the last column, which litter a log
        out.print(table)
    out.print("\n".join(line.rstrip() for line in captured.get().splitlines()))
