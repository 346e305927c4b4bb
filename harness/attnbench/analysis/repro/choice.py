"""Choosing the one row to run again."""

import re
from pathlib import Path

from attnbench.analysis.investigation.changes import without_repeats
from attnbench.analysis.investigation.pairs import conditions
from attnbench.analysis.investigation.selection import of_backend, of_cases, spelling
from attnbench.analysis.repro.command import backend_name
from attnbench.errors import InputError
from attnbench.problem.grid import Grid
from attnbench.results.columns import Row
from attnbench.results.wording import case_title
from attnbench.ui.terminal.console import console
from attnbench.ui.terminal.plain import print_line, tabulate

_MOST_CHOICES = 30
_FILE = re.compile(r"([^:]*\.py)(@[\w.+-]+)?(:.*| \[.*\])?")


def choose(rows: list[Row], backend: str | None, number: int | None, case_id: str | None, grid: Grid) -> Row:
    """A backend given as a file says where the plugin is now."""
    if number is not None:
        if not 1 <= number <= len(rows):
            raise InputError(f"--row {number}: give a number from 1 to {len(rows)}. Row 1 is the one under the header.")
        rows = [rows[number - 1]]
    if backend:
        rows = _of_file(rows, *file.groups("")) if (file := _FILE.fullmatch(backend)) else of_backend(rows, backend)
    rows = of_cases(rows, case_id, grid)
    if len(rows) == 1:
        return rows[0]
    _list(rows[:_MOST_CHOICES])
    chosen, *others = without_repeats(rows)
    if others:
        shown = f", of which {_MOST_CHOICES} are listed" if len(rows) > _MOST_CHOICES else ""
        raise InputError(f"{len(rows):,} rows fit{shown}. Add --row N, a backend, or case options such as --seq.")
    taken = f"Row {chosen['number']} is used; choose another with --row N."
    print_line(console(stderr=True), f"warning: the file has this row {len(rows):,} times. {taken}")
    return chosen


def _of_file(rows: list[Row], file: str, label: str, variant: str) -> list[Row]:
    """Without a label, in whichever environment it ran."""
    stem = Path(file).stem
    own = dict.fromkeys(row["backend"] for row in rows if backend_name(row) == stem)
    names = list(own) if own and not label else [stem + label]
    return [row | {"plugin": file} for name in names for row in of_backend(rows, name + variant)]


def _list(rows: list[Row]) -> None:
    lines = [
        (row["number"], spelling(row), row["status"], case_title(row), conditions(row), row["started_at"] or "")
        for row in rows
    ]
    tabulate(console(stderr=True), ("--row", "backend", "status", "case", "on", "started"), lines, figures=1)
