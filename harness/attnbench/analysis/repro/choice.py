"""Finding the rows that the user means."""

import re
from pathlib import Path

from attnbench.analysis.investigation.selection import of_backend, of_cases
from attnbench.analysis.repro.command import backend_name
from attnbench.errors import InputError
from attnbench.problem.definitions import Grid
from attnbench.results.columns import Row

_FILE = re.compile(r"([^:]*\.py)(@[\w.+-]+)?(:.*| \[.*\])?")


def fitting_rows(
    rows: list[Row], backend: str | None, number: int | None, case_id: str | None, grid: Grid
) -> list[Row]:
    """A backend given as a file says where the plugin is now."""
    if number is not None:
        if not 1 <= number <= len(rows):
            raise InputError(f"--row {number}: give a number from 1 to {len(rows)}. Row 1 is the one under the header.")
        rows = [rows[number - 1]]
    if backend:
        rows = _of_file(rows, *file.groups("")) if (file := _FILE.fullmatch(backend)) else of_backend(rows, backend)
    return of_cases(rows, case_id, grid)


def _of_file(rows: list[Row], file: str, label: str, variant: str) -> list[Row]:
    """Returns the rows of a plugin file. Without a label, rows from any environment match."""
    stem = Path(file).stem
    own = dict.fromkeys(row["backend"] for row in rows if backend_name(row) == stem)
    names = list(own) if own and not label else [stem + label]
    return [row | {"plugin": file} for name in names for row in of_backend(rows, name + variant)]
