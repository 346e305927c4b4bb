"""Lines and tables in which text from plugins and files stays text."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from attnbench.results.columns import plain_text

_UNWRAPPED = 10_000
_MOST_FOLDED = 200


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False, force_jupyter=False)


def say(text: str) -> None:
    """Prints on standard error, apart from the results."""
    console(stderr=True).print(plain_text(text), soft_wrap=True)


def print_line(text: str = "", style: str | None = None) -> None:
    console().print(plain_text(text), style=style, soft_wrap=True)


def print_heading(text: str) -> None:
    console().print(f"\n{plain_text(text)}", style="bold", soft_wrap=True)


def tabulate(
    columns: Sequence[str], lines: Iterable[Sequence[object]], right: Collection[str] = (), stderr: bool = False
) -> None:
    """Prints a table. rich takes a millisecond for each line, so it is used only for tables that must be wrapped."""
    out, cells = console(stderr), [[plain_text(str(cell)) for cell in line] for line in lines]
    if out.is_terminal and len(cells) <= _MOST_FOLDED:
        table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(columns))
        for name in columns:
            table.add_column(name, justify="right" if name in right else "left", no_wrap=name in right, overflow="fold")
        for line in cells:
            table.add_row(*line)
        out.print(table)
        return
    cells = [list(columns)] * any(columns) + cells
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        padded = (
            gap + text if name in right else text + gap for name, text, gap in zip(columns, line, gaps, strict=True)
        )
        print("  ".join(padded).rstrip(), file=out.file)
    out.file.flush()
