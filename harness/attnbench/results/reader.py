"""Reading result files: as attnbench wrote them, joined, or saved again by a spreadsheet."""

import operator
import re
from collections.abc import Iterable
from pathlib import Path

from attnbench.errors import InputError, located
from attnbench.operators.registry import operator_in
from attnbench.results.cells import from_cell
from attnbench.results.columns import COLUMNS, FILLED_BY_OPERATOR, SCHEMA, Row, as_row
from attnbench.results.damage import (
    drop_torn_row,
    require_decimal_points,
    require_unrounded_times,
    restore_scales,
    without_torn_character,
)
from attnbench.results.migration import REQUIRED_COLUMNS, read_migrated
from attnbench.results.spreadsheets.reader import NoHeader, read_tables
from attnbench.results.spreadsheets.table import Table, squash
from attnbench.results.spreadsheets.words import day_comes_first
from attnbench.results.values import DATES, cell_parser
from attnbench.text import read_bytes

_KNOWN = {squash(name): name for name in COLUMNS}
_UNNAMED = re.compile(r"(Unnamed: [0-9.]+)?")  # pandas gives that name to a column without one
_FIGURES = {name for name, column in COLUMNS.items() if column.kind in (int, float)}
_MOST_BYTES = 2 << 30  # 10 KiB for each row of the largest run
_DROPPED = ""


def read_files(paths: Iterable[Path]) -> list[Row]:
    """The rows of several files, which may come from different machines or repeat a key."""
    return [row for path in paths for row in read_rows(path)]


def read_rows(path: Path) -> list[Row]:
    """Each has every column of the format, typed, and as text those that a user has added."""
    with located(str(path)):
        try:
            tables = read_tables(without_torn_character(read_bytes(path, _MOST_BYTES)), _KNOWN)
        except NoHeader:
            raise InputError("it is not a result CSV: it has no header. Give a file that `compare` wrote.") from None
        return [row for table in tables if table.records or table is tables[-1] for row in _rows_of(table)]


def _rows_of(table: Table) -> list[Row]:
    drop_torn_row(table)
    names = _column_names(table)
    _require_format(table, names)
    table.square([index for index, name in enumerate(names) if name in COLUMNS])
    return read_migrated(names, lambda theirs: _typed_rows(table, names, theirs))


def _typed_rows(table: Table, names: list[str], theirs: set[str]) -> list[Row]:
    """The columns in `theirs` are the user's own, although the format has their names."""
    names = [_with_its_place(name, index) if name in theirs else name for index, name in enumerate(names)]
    notation = table.notation([index for index, name in enumerate(names) if name in _FIGURES])
    day_first = day_comes_first(text for name in DATES if name in names for text in table.cells(names.index(name)))
    parsers = [cell_parser(name, notation, day_first) for name in names]
    empty, rows_by_line = dict.fromkeys([*COLUMNS, *names]), {}
    for line, record in table.records.items():
        row = empty.copy()
        with located(f"line {line}"):
            row.update(zip(names, map(operator.call, parsers, record), strict=True))
            for name in FILLED_BY_OPERATOR[operator_in(row).name]:
                if row[name] is None:
                    raise InputError(f"column {name}: it has no value. Restore it, or delete the line.")
        row.pop(_DROPPED, None)
        rows_by_line[line] = as_row(row)
    if table.separator != ",":
        require_decimal_points(rows_by_line)
    require_unrounded_times(rows_by_line)
    restore_scales(rows := list(rows_by_line.values()))
    return rows


def _column_names(table: Table) -> list[str]:
    names: list[str] = []
    for index, written in enumerate(table.header):
        name = _KNOWN.get(squash(written), "")
        if not name or (name != written and name in table.header):  # a user's "Status" beside the format's "status"
            name = from_cell("", written)
        if _UNNAMED.fullmatch(name):
            is_row_number = not any(names) and all(cell.isdigit() for cell in table.cells(index) if cell)
            name = _DROPPED if is_row_number or not any(table.cells(index)) else f"column {index + 1}"
        if name in COLUMNS and name in names:
            raise InputError(f"line {table.line}: there are two columns {name}. Rename or delete one.")
        names.append(_with_its_place(name, index) if name and name in names else name)
    return names


def _with_its_place(name: str, index: int) -> str:
    return f"{name} (column {index + 1})"


def _require_format(table: Table, names: list[str]) -> None:
    """The version comes first, because another version may have other columns."""
    if "schema" in names:
        for line, cell in zip(table.records, table.cells(names.index("schema")), strict=True):
            if (version := re.fullmatch(r"([0-9]{1,9})([.,]0*)?", cell)) and int(version[1]) != SCHEMA:
                raise InputError(
                    f"line {line}: it has schema {version[1]}, and this attnbench reads {SCHEMA}. Upgrade attnbench, "
                    "or delete the line if it is not a result."
                )
    if "model_schema" in names:
        raise InputError("it holds a model's steps, which are never ranked with single calls. Open it as any CSV.")
    if missing := [name for name in REQUIRED_COLUMNS if name not in names]:
        raise InputError(
            f"it is not a result CSV: the header on line {table.line} has no column {missing[0]}. "
            "Restore it, or give a file that `compare` wrote."
        )
