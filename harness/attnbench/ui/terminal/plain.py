"""Lines and tables made of cells from a file, which may hold anything."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from attnbench.results.columns import plain_text
from attnbench.ui.terminal.console import plain_table, show


def print_line(out: Console, text: str, heading: bool = False) -> None:
    out.print(("\n" if heading else "") + plain_text(text), style="bold" if heading else None, soft_wrap=True)


def tabulate(out: Console, columns: Sequence[str], lines: Iterable[Sequence[object]], figures: int = 0) -> None:
    """The first `figures` columns are aligned to the right."""
    table = plain_table(*columns, right=tuple(columns[:figures]))
    for line in lines:
        table.add_row(*(plain_text(str(cell)) for cell in line))
    show(out, table)
